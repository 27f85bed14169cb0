/**/wam_frontend:
  ros__parameters:
    mode: rgbd
    ros:
      publish_odom_tf: false
      # The filter would fuse RTAB-Map's lost marker as a measurement.
      publish_lost: false

/**/ekf_filter_node:
  ros__parameters:
    frequency: 30.0
    publish_tf: true
    odom_frame: odom
    world_frame: odom
    odom0: wam_frontend/odometry
    # Rows: position, orientation, linear velocity, angular velocity, acceleration.
    odom0_config: [false, false, false,
                   false, false, false,
                   true, true, true,
                   true, true, true,
                   false, false, false]
    odom0_queue_size: 10
    # While tracking is lost this says "standing still". Without it the filter would go on at its last speed.
    # Remove it if you add wheels, which then know better.
    twist0: wam_frontend/standstill
    twist0_config: [false, false, false,
                    false, false, false,
                    true, true, true,
                    true, true, true,
                    false, false, false]
