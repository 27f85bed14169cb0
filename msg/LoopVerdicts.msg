# What the back end has decided about loop poses. A later verdict on the same two keyframes replaces an earlier one.

uint64[] keyframe0
uint64[] keyframe1
bool[] accepted
