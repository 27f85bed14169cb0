"""Frames in; odometry, keyframes, correspondences and relative poses out."""
