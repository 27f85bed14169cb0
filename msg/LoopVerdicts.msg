# What the back end has decided about loop poses. A later verdict on the same two keyframes replaces an earlier one.
# It may also reject a sequential pose. A verdict that names one keyframe twice retires that keyframe.

uint64[] keyframe0
uint64[] keyframe1
bool[] accepted
