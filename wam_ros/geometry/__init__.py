"""Cameras, rigid motions, and poses with covariances from matched points."""
