// A depth image, looked up from a camera that has moved a little since it was taken. See sensors/moved_depth.py.
#include <math.h>

#define STEPS 3

// Follows the ray of a place (x, y) to where it meets the depth image, and leaves that place in (x, y). Gives the
// ray's depth then, for each metre of its depth now, or NaN if it meets a hole or an edge. The two places are so near
// that a lens's distortion is the same for both.
static inline float follow_ray(const float *depth, long width, long height, const float *lens, const float *motion,
                               float step, float *x, float *y) {
  float u = (*x - lens[2]) / lens[0], v = (*y - lens[3]) / lens[1], ray[3], inverse = 0;
  for (int i = 0; i < 3; i++) ray[i] = motion[4 * i] * u + motion[4 * i + 1] * v + motion[4 * i + 2];
  for (int round = 0; round < STEPS; round++) {
    float per_z = 1 / (ray[2] + motion[11] * inverse), before = inverse;
    *x = (ray[0] + motion[3] * inverse) * per_z * lens[0] + lens[2];
    *y = (ray[1] + motion[7] * inverse) * per_z * lens[1] + lens[3];
    if (!(per_z > 0 && *x > -0.5f && *y > -0.5f && *x < width - 0.5f && *y < height - 0.5f)) break;
    float metres = depth[(long)(*y + 0.5f) * width + (long)(*x + 0.5f)];
    if (!(metres > 0 && metres > motion[11] && metres < INFINITY)) break;
    inverse = ray[2] / (metres - motion[11]);
    if (fabsf(inverse - before) < step * inverse) return ray[2];
  }
  *x = *y = 0;
  return NAN;
}

// lens: fx, fy, cx and cy, in the depth image's pixels. motion: then_from_now. places are changed in place.
void wam_depth_sources(const float *depth /* [height, width] */, const float *lens /* [4] */,
                       const float *motion /* [4, 4] */, float *places /* [count, 2] */, float *slants /* [count] */,
                       long width, long height, long count, float step) {
  for (long i = 0; i < count; i++)
    slants[i] = follow_ray(depth, width, height, lens, motion, step, places + 2 * i, places + 2 * i + 1);
}

void wam_moved_depth(const float *depth /* [height, width] */, const float *lens /* [4] */,
                     const float *motion /* [4, 4] */, float *moved /* [height, width] */, long width, long height,
                     float step) {
  for (long row = 0; row < height; row++)
    for (long column = 0; column < width; column++) {
      float x = column, y = row, slant = follow_ray(depth, width, height, lens, motion, step, &x, &y);
      moved[row * width + column] = (depth[(long)(y + 0.5f) * width + (long)(x + 0.5f)] - motion[11]) / slant;
    }
}
