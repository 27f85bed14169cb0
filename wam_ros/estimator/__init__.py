"""Least squares over poses and landmarks, for the tracker, the sliding window and the whole map."""
