/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    input:
      rectified: true
    ros:
      base_frame: zed_camera_link
      max_rate_hz: 30.0

# By default a ZED 2i sends 1280x720 at 60 Hz. This makes it 640x360 at 30 Hz.
/zed/zed_node:
  ros__parameters:
    general:
      grab_frame_rate: 30
      pub_resolution: CUSTOM
      pub_downscale_factor: 2.0
    sensors:
      sensors_pub_rate: 200.0
