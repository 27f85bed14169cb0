# What an IMU or wheels say of a keyframe: where up is, and how long its unit is. Successive keyframes'
# estimates come from one filter, so they share most of their errors.

std_msgs/Header header     # the keyframe's stamp and optical frame
uint64 keyframe
geometry_msgs/Vector3 up   # a unit vector in that frame
float64 up_sigma           # radians; inf without an IMU
float64 metres_per_unit    # 1 for a keyframe that is metric itself
float64 log_scale_sigma    # inf while the scale is unknown
