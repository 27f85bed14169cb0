"""Measurements of the live nodes, run as real processes that stay on this machine."""
