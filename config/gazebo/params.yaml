/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    input:
      # Gazebo stamps images with the sensor's own frame: x forward, z up.
      frame_axes: body
    imu:
      enabled: true
    wheels:
      enabled: true
