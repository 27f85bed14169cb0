"""Optimises the graph that the front end's messages describe, and keeps it as a map."""
