/**:
  ros__parameters:
    ros:
      # A costmap keeps what is in a band of heights in odom and map, which drift in z would leave.
      planar_tf: true
