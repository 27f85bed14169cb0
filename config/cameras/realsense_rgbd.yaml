/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    ros:
      base_frame: camera_link
      max_rate_hz: 30.0

/camera/camera:
  ros__parameters:
    # With imu:=true, one topic carries both of the IMU's sensors.
    unite_imu_method: 2
    rgb_camera.color_profile: 640x480x30
    # A D405 takes its colour from the depth module.
    depth_module.color_profile: 640x480x30
    depth_module.depth_profile: 640x480x30
    align_depth.enable: true
    enable_sync: true
    enable_infra1: false
    enable_infra2: false
