"""GNSS fixes in the graph, and each map's place on the Earth."""
