// How far a view is from keyframes' views. wam_ros/mapping/covisibility.py describes the measure.
#include "vector.h"

// poses: [count, 4, 4] and pose: [4, 4], world_from_camera. box: the least x and y of the view's rays, then the
// greatest. It is sampled `side` times each way. out: [2, count], each keyframe's overlap, and the way from it in depths,
// whose parts across its axis and along it are weighed.
void wam_view_change(const double *poses /* [count, 4, 4] */, const double *pose /* [4, 4] */,
                     const double *box /* [4] */, double *out /* [2, count] */, long count, long side,
                     double inverse_depth, float across, float along) {
  float low[2] = {box[0], box[1]}, step[2] = {(box[2] - box[0]) / side, (box[3] - box[1]) / side};
  for (long k = 0; k < count; k++) {
    const double *own = poses + 16 * k;
    float m[3][4] = {{0}};  // keyframe_from_camera, with the view's depth as the unit
    for (int i = 0; i < 3; i++)
      for (int n = 0; n < 3; n++) {
        for (int j = 0; j < 3; j++) m[i][j] += own[4 * n + i] * pose[4 * n + j];
        m[i][3] += own[4 * n + i] * (pose[4 * n + 3] - own[4 * n + 3]) * inverse_depth;
      }
    vec total = splat(0);
    for (long row = 0; row < side; row++)
      for (long column = 0; column < side; column += LANES) {
        vec columns = lane_numbers() + (float)column, x = low[0] + step[0] * (columns + 0.5f), point[3];
        for (int i = 0; i < 3; i++) point[i] = m[i][0] * x + (m[i][1] * (low[1] + step[1] * (row + 0.5f)) + m[i][2] + m[i][3]);
        vec inside = pick(columns < (float)side, splat(1), splat(0));
        for (int i = 0; i < 2; i++) {  // a sample fades out over its own width, so that the share has no steps
          vec samples = (point[i] / vmax(point[2], splat(1e-9f)) - low[i]) / step[i];
          inside *= vmin(vmax(vmin(samples, (float)side - samples) + 0.5f, splat(0)), splat(1));
        }
        total += inside;
      }
    out[k] = vsum(total) / (side * side);
    out[count + k] = hypotf(across * hypotf(m[0][3], m[1][3]), along * m[2][3]);
  }
}
