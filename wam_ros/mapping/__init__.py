"""Keyframes, the landmarks that they share, and the local map that the tracker follows."""
