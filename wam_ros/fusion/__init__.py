"""An IMU and wheels, fused with the camera."""
