# Whether the robot's place in the map is known.

uint8 STATE_WAITING=0     # no pose yet
uint8 STATE_MAPPING=1     # in the map that this run is making; none was loaded
uint8 STATE_SEARCHING=2   # not found in the loaded map yet
uint8 STATE_LOCALISED=3   # in the loaded map
uint8 STATE_LOST=4        # it was in the map, and tracking has broken since

std_msgs/Header header    # the latest frame's stamp, and the map's frame
uint8 state
string map                # the loaded map's path; empty without one
float32 confidence        # 0 when not in the map. Each loop into a loaded map halves what is left to 1.
float32 seconds_since_fix # since the camera last saw the map; infinite if it never has
float32 distance_since_fix  # travelled since then, in odometry's units
