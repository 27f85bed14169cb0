"""Frames, events, configuration and errors: the data that crosses module borders."""
