/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    input:
      rectified: true
    ros:
      base_frame: zed_camera_link
