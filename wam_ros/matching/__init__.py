"""Images in, pixel correspondences out."""
