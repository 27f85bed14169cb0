/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    loop:
      # RTAB-Map finds its own loops.
      enabled: false
    ros:
      publish_lost: true

/**/rtabmap:
  ros__parameters:
    subscribe_depth: true
    # Left empty, odometry comes from the topic, with its covariance, and not from /tf.
    odom_frame_id: ""
    approx_sync: true
