// A depth image, looked up from a camera that has moved a little since it was taken. See sensors/moved_depth.py.
#include "vector.h"

#define STEPS 3

typedef struct {
  vec x, y;  // where each ray meets the depth image
  vec metres, slant;  // the depth there, and the ray's depth then for each metre of its depth now
} Source;

// Follows the rays of some places to the depth image. One that meets a hole or an edge gets the place (0, 0) and a slant
// of NaN. The two places are so near that a lens's distortion is the same for both.
INLINE Source follow_rays(const float *depth, long width, long height, const float *lens, const float *motion, float step,
                          vec column, vec row) {
  vec u = (column - lens[2]) / lens[0], v = (row - lens[3]) / lens[1], ray[3], zero = splat(0), inverse = zero;
  UNROLL for (int i = 0; i < 3; i++) ray[i] = motion[4 * i] * u + motion[4 * i + 1] * v + motion[4 * i + 2];
  Source found = {zero, zero, zero, splat(NAN)};
  ivec open = ~(ivec){0};
  for (int round = 0; round < STEPS && any(open); round++) {
    vec per_z = 1 / (ray[2] + motion[11] * inverse), before = inverse;
    vec x = (ray[0] + motion[3] * inverse) * per_z * lens[0] + lens[2], y = (ray[1] + motion[7] * inverse) * per_z * lens[1] + lens[3];
    open &= (per_z > 0) & (x > -0.5f) & (y > -0.5f) & (x < width - 0.5f) & (y < height - 0.5f);
    ivec at = (TO_INTEGERS(y + 0.5f) * (int32_t)width + TO_INTEGERS(x + 0.5f)) & open;
    float looked_up[LANES];
    UNROLL for (int lane = 0; lane < LANES; lane++) looked_up[lane] = depth[at[lane]];
    vec metres = AT(looked_up);
    open &= (metres > 0) & (metres > motion[11]) & (metres < INFINITY);
    inverse = ray[2] / (metres - motion[11]);
    ivec met = open & (vabs(inverse - before) < step * inverse);
    found = (Source){pick(met, x, found.x), pick(met, y, found.y), pick(met, metres, found.metres), pick(met, ray[2], found.slant)};
    open &= ~met;
  }
  return found;
}

// lens: fx, fy, cx and cy, in the depth image's pixels. motion: then_from_now. places are changed in place.
void wam_depth_sources(const float *depth /* [height, width] */, const float *lens /* [4] */,
                       const float *motion /* [4, 4] */, float *places /* [count, 2] */, float *slants /* [count] */,
                       long width, long height, long count, float step) {
  for (long first = 0; first < count; first += LANES) {
    long lanes = MIN(LANES, count - first);
    float given[2][LANES] = {0};
    for (long k = 0; k < 2 * lanes; k++) given[k % 2][k / 2] = places[2 * first + k];
    Source found = follow_rays(depth, width, height, lens, motion, step, AT(given[0]), AT(given[1]));
    for (long lane = 0, i = first; lane < lanes; lane++, i++)
      places[2 * i] = found.x[lane], places[2 * i + 1] = found.y[lane], slants[i] = found.slant[lane];
  }
}

void wam_moved_depth(const float *depth /* [height, width] */, const float *lens /* [4] */,
                     const float *motion /* [4, 4] */, float *moved /* [height, width] */, long width, long height,
                     float step) {
  for (long row = 0; row < height; row++)
    for (long column = 0; column < width; column += LANES) {
      Source found = follow_rays(depth, width, height, lens, motion, step, lane_numbers() + (float)column, splat(row));
      vec metres = (found.metres - motion[11]) / found.slant;
      memcpy(moved + row * width + column, &metres, MIN(LANES, width - column) * sizeof(float));
    }
}
