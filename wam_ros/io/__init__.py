"""Bags, data sets, calibration files, trajectories and image messages."""
