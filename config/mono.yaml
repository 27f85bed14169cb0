# Both nodes read this file. docs/ros-reference.md lists every parameter.
/**:
  ros__parameters:
    mode: mono
    ros:
      base_frame: base_link
      # One camera's lengths are not metres, so it stays off /tf unless this is set.
      mono_tf: false
    input:
      # true for topics such as image_rect, whose camera_info still carries the raw K and D.
      rectified: false
