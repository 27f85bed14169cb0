# Both nodes read this file. docs/ros-reference.md lists every parameter.
/**:
  ros__parameters:
    mode: stereo
    ros:
      base_frame: base_link
    input:
      # true for topics such as image_rect, whose camera_info still carries the raw K and D.
      rectified: false
