# Where a tracked frame is against a keyframe. A known place makes no new keyframes, so this is what places
# the robot between them: map_from_camera is the keyframe's pose in the map, times `pose`.

std_msgs/Header header                  # the image's stamp and optical frame
uint64 segment                          # as in Keyframe
uint64 keyframe                         # it may be published a moment after this message
geometry_msgs/PoseWithCovariance pose   # in that keyframe's optical frame and units
geometry_msgs/Pose odometry             # the optical frame's pose in the odometry frame
