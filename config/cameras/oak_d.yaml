/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    input:
      # image_proc rectifies the image, but camera_info keeps the raw K and D.
      rectified: true
    ros:
      base_frame: oak-d-base-frame
      max_rate_hz: 30.0

# A third of 1080p is 640x360, at the driver's 30 Hz. Its object detector is not needed.
/oak:
  ros__parameters:
    camera:
      i_nn_type: none
    rgb:
      i_isp_num: 1
      i_isp_den: 3
    imu:
      i_gyro_freq: 200
