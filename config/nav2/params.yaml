# Nav2 on Humble and Jazzy, for a round differential-drive robot with a depth camera and no lidar.
# It has been checked against Nav2's source, and has never been run.
#
# Change robot_radius, the heights and the speeds to suit your robot. Heights count from base_link, which is
# taken to be on the floor. nav2.launch.py remaps /points to the camera's point cloud, and sets use_sim_time.
# Plugins whose names differ between the two releases are left to Nav2's defaults.

bt_navigator:
  ros__parameters:
    global_frame: map
    robot_base_frame: base_link
    odom_topic: wam_frontend/odometry

controller_server:
  ros__parameters:
    odom_topic: wam_frontend/odometry
    controller_frequency: 20.0
    failure_tolerance: 0.3
    min_x_velocity_threshold: 0.001
    min_y_velocity_threshold: 0.5
    min_theta_velocity_threshold: 0.001
    progress_checker:
      plugin: nav2_controller::SimpleProgressChecker
      required_movement_radius: 0.3
      # wam_guard holds a lost robot still, and the goal should outlast that.
      movement_time_allowance: 30.0
    goal_checker:
      plugin: nav2_controller::SimpleGoalChecker
      xy_goal_tolerance: 0.1
      yaw_goal_tolerance: 0.2
    controller_plugins: [FollowPath]
    FollowPath:
      # It turns towards the path first and never reverses, so the camera sees where the robot goes.
      plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController
      desired_linear_vel: 0.4
      lookahead_dist: 0.7
      use_rotate_to_heading: true
      rotate_to_heading_angular_vel: 0.8
      allow_reversing: false
      transform_tolerance: 0.3
      inflation_cost_scaling_factor: 3.0

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.25
      update_frequency: 5.0
      publish_frequency: 2.0
      rolling_window: true
      width: 5
      height: 5
      resolution: 0.05
      # The static layer holds the drop-offs, and the obstacles that are beside the camera's view.
      plugins: [static_layer, voxel_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
      voxel_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        # From under the floor to 1.4 m. The camera itself must be inside, or nothing is ever cleared.
        origin_z: -0.2
        z_resolution: 0.1
        z_voxels: 16
        max_obstacle_height: 1.4
        observation_sources: obstacles everything
        obstacles:
          topic: /points
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: 0.15
          max_obstacle_height: 1.4
          obstacle_max_range: 2.5
          expected_update_rate: 0.5
        # Rays to the floor clear too, or a person's feet would stay behind them.
        everything:
          topic: /points
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -0.2
          max_obstacle_height: 4.0
          raytrace_max_range: 3.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        cost_scaling_factor: 3.0
        inflation_radius: 0.7

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 0.25
      update_frequency: 1.0
      publish_frequency: 1.0
      resolution: 0.05
      track_unknown_space: true
      plugins: [static_layer, voxel_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
      voxel_layer:
        plugin: nav2_costmap_2d::VoxelLayer
        # Rays that pass over unknown ground must not make it free.
        unknown_threshold: 0
        origin_z: -0.2
        z_resolution: 0.1
        z_voxels: 16
        max_obstacle_height: 1.4
        observation_sources: obstacles everything
        obstacles:
          topic: /points
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: 0.15
          max_obstacle_height: 1.4
          obstacle_max_range: 2.5
        everything:
          topic: /points
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -0.2
          max_obstacle_height: 4.0
          raytrace_max_range: 3.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        cost_scaling_factor: 3.0
        inflation_radius: 0.7

planner_server:
  ros__parameters:
    expected_planner_frequency: 1.0
    GridBased:
      tolerance: 0.25
      # A drop that is deeper than the camera's range is unknown, not occupied.
      allow_unknown: false

behavior_server:
  ros__parameters:
    robot_base_frame: base_link
    transform_tolerance: 0.3
    max_rotational_vel: 0.8
    min_rotational_vel: 0.3

velocity_smoother:
  ros__parameters:
    odom_topic: wam_frontend/odometry
    feedback: OPEN_LOOP
    smoothing_frequency: 20.0
    max_velocity: [0.4, 0.0, 0.8]
    min_velocity: [-0.2, 0.0, -0.8]
    max_accel: [1.0, 0.0, 2.0]
    max_decel: [-2.5, 0.0, -3.2]
    # Humble's controller falls silent while its costmap is out of date, and this then stops the robot.
    velocity_timeout: 0.3

# Humble starts neither of the next two nodes.
collision_monitor:
  ros__parameters:
    base_frame_id: base_link
    odom_frame_id: odom
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    transform_tolerance: 0.3
    source_timeout: 0.5
    # It would need odometry at the present instant, and a camera's is always a little older.
    base_shift_correction: false
    polygons: [approach]
    approach:
      type: polygon
      action_type: approach
      footprint_topic: local_costmap/published_footprint
      time_before_collision: 1.2
      min_points: 6
    observation_sources: [obstacles]
    obstacles:
      type: pointcloud
      topic: /points
      min_height: 0.15
      max_height: 1.4

# It refuses to start without a kind of dock, even on a robot that has none.
docking_server:
  ros__parameters:
    base_frame: base_link
    fixed_frame: odom
    dock_plugins: [dock]
    dock:
      plugin: opennav_docking::SimpleChargingDock
