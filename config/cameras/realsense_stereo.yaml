/**/wam_frontend:
  ros__parameters:
    mode: stereo
    input:
      rectified: true
    ros:
      base_frame: camera_link
      max_rate_hz: 30.0

/camera/camera:
  ros__parameters:
    # With imu:=true, one topic carries both of the IMU's sensors.
    unite_imu_method: 2
    # The projector's dots move with the camera, so a tracker that follows them sees no motion.
    depth_module.emitter_enabled: 0
    depth_module.infra_profile: 640x480x30
    enable_infra1: true
    enable_infra2: true
    enable_color: false
    enable_depth: false
