"""The offline driver: a source, the front end, the back end and the output files."""
