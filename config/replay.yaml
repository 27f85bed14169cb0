# For replay, where nothing steers by /tf and RViz needs the transforms in every mode.
/**:
  ros__parameters:
    ros:
      mono_tf: true
