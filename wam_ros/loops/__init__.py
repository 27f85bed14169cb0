"""Finding and verifying the places that the camera has seen before."""
