"""The back end's map as files and messages for other programs."""
