/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    input:
      # image_proc rectifies the image, but camera_info keeps the raw K and D.
      rectified: true
    ros:
      base_frame: oak-d-base-frame
