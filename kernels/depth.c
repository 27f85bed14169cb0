// Depth at single pixels: from a depth camera's image, and from a rectified pair.
#include "motion.h"
#include "sampling.h"

#define REACH 4
#define SIDE (2 * REACH + 1)
#define AREA (SIDE * SIDE)
#define PATCH (ROW * SIDE)
#define SETTLED_PX 0.02f
#define EACH_SAMPLE UNROLL for (int k = 0; k < PATCH; k += LANES)

static inline long clamp(long value, long size) { return value < 0 ? 0 : value >= size ? size - 1 : value; }

static inline double inverse_at(const float *depth, long width, long height, long x, long y, float least, float most) {
  float metres = depth[clamp(y, height) * width + clamp(x, width)];
  return metres > least && metres <= most ? 1.0 / metres : NAN;
}

// places: [count, 2]. The inverse depth is interpolated. It is NaN where one that lies 2 pixels off differs from it
// by more than the share `step`.
void wam_depth_at(const float *depth /* [height, width] */, const double *places /* [count, 2] */,
                  double *metres /* [count] */, long width, long height, long count, double least, double most,
                  double step) {
  for (long i = 0; i < count; i++) {
    double x = MIN(MAX(places[2 * i], -9), width + 9), y = MIN(MAX(places[2 * i + 1], -9), height + 9), smooth = 0;
    long column = lrint(x), row = lrint(y), left = floor(x), top = floor(y), on_edge = 0;
    double centre = inverse_at(depth, width, height, column, row, least, most);
    for (int k = 0; k < 9; k++)
      on_edge |= fabs(inverse_at(depth, width, height, column + k % 3 * 2 - 2, row + k / 3 * 2 - 2, least, most) / centre - 1) > step;
    for (int k = 0; k < 4; k++)
      smooth += (1 - fabs(x - left - k % 2)) * (1 - fabs(y - top - k / 2)) *
                inverse_at(depth, width, height, left + k % 2, top + k / 2, least, most);
    metres[i] = on_edge ? NAN : 1 / (isfinite(smooth) ? smooth : centre);
  }
}

// metres = gain / (disparity / left_z - offset), for the disparities at the pixels `where`. NaN outside their image,
// and beyond the limits.
void wam_coarse_depth(const float *disparity /* [h, w] */, const int16_t *where /* [count, 2] */,
                      const float *left_z /* [count] */, float *metres /* [count] */, long h, long w, long count,
                      float offset, float gain, float least, float most) {
  for (long i = 0; i < count; i++) {
    unsigned long x = where[2 * i], y = where[2 * i + 1];
    metres[i] = x < w && y < h ? disparity[y * w + x] : NAN;
  }
  for (long i = 0; i < count; i++) {
    float own = gain * left_z[i] / (metres[i] - offset * left_z[i]);
    metres[i] = own > least && own <= most ? own : NAN;
  }
}

INLINE vec columns(int k) { return lane_numbers() + (float)(k % ROW - REACH); }

// Takes its mean from a patch, and clears its spare samples. Gives its length.
INLINE float centre(float *values) {
  vec sum = splat(0);
  EACH_SAMPLE sum += pick(columns(k) <= REACH, AT(values + k), splat(0));
  float mean = vsum(sum) / AREA;
  EACH_SAMPLE AT(values + k) = pick(columns(k) <= REACH, AT(values + k) - mean, splat(0));
  return sqrtf(patch_dot(values, values, SIDE)) + 1e-3f;
}

INLINE void settle(Image first, Image second, float x, float y, const float *prior, float *shift, float *quality,
                   const int free, long steps, long judged) {
  // The rows are the Jacobian's, then the patch that is wanted, and then ones, so one pass gives all the sums.
  float rows[6][PATCH] ALIGNED, seen[PATCH] ALIGNED, *wanted = rows[free], squared = 0;
  sample_upright(first, x, y, REACH, REACH, wanted);
  float contrast = centre(wanted), energy = patch_dot(wanted, wanted, SIDE), to_wanted[4], to_ones[4];
  UNROLL for (int down = 0; down <= (free > 3); down++) {
    sample_upright(first, x + 0.5f * !down, y + 0.5f * down, REACH, REACH, rows[3 * down]);
    sample_upright(first, x - 0.5f * !down, y - 0.5f * down, REACH, REACH, seen);
    EACH_SAMPLE AT(rows[3 * down] + k) -= AT(seen + k);
    centre(rows[3 * down]);
  }
  EACH_SAMPLE {
    AT(rows[1] + k) = AT(rows[0] + k) * columns(k), AT(rows[2] + k) = AT(rows[0] + k) * (float)(k / ROW - REACH);
    AT(rows[free + 1] + k) = pick(columns(k) <= REACH, splat(1), splat(0));
  }
  double covariance[4][4];
  UNROLL for (int a = 0; a < free; a++) {
    to_wanted[a] = patch_dot(rows[a], wanted, SIDE), to_ones[a] = patch_dot(rows[a], rows[free + 1], SIDE);
    UNROLL for (int b = 0; b <= a; b++) covariance[a][b] = covariance[b][a] = patch_dot(rows[a], rows[b], SIDE) + (a == b) * prior[a];
  }
  invert_positive(*covariance, free, 4);
  for (long step = 0; step < steps; step++) {
    sample_warped(second, x - shift[0], y - shift[3], (float[]){1 - shift[1], -shift[2], 0, 1}, REACH, REACH, seen);
    vec parts[7] = {0};
    EACH_SAMPLE {  // about a grey level of the patch, which keeps float32 precise
      vec own = AT(seen + k) - seen[ROW * REACH + REACH];
      UNROLL for (int a = 0; a < free + 2; a++) parts[a] += own * AT(rows[a] + k);
      parts[free + 2] += own * own * AT(rows[free + 1] + k);
    }
    float mean = vsum(parts[free + 1]) * (1.f / AREA), spread = MAX(vsum(parts[free + 2]) - AREA * mean * mean, 0);
    float gain = contrast / (sqrtf(spread) + 1e-3f), moved = 0;
    squared = MAX(gain * gain * spread - 2 * gain * vsum(parts[free]) + energy, 0);
    float slope[4];
    UNROLL for (int a = 0; a < free; a++) slope[a] = gain * (vsum(parts[a]) - mean * to_ones[a]) - to_wanted[a];
    UNROLL for (int a = 0; a < free; a++) {
      float change = 0;
      UNROLL for (int b = 0; b < free; b++) change += (float)covariance[a][b] * slope[b];
      shift[a] += change, moved += fabsf(change) * (a % 3 ? REACH / 2 : 1);
    }
    if (moved < SETTLED_PX) break;
  }
  quality[0] = 1 - squared / (2 * contrast * contrast), quality[1] = sqrt(covariance[judged][judged] * squared / AREA);
}

// Lucas-Kanade on slanted patches. shift: [count, 4], the disparity, its two slopes and the row's shift, of which the
// first `free` (3 or 4) are moved. prior is added to their information. quality: the patches' correlation and
// the sigma of the shift `judged`.
void wam_settle_disparity(const uint8_t *left /* [height, width] */, const uint8_t *right /* [height, width] */,
                          const float *pixels /* [count, 2] */, const float *prior /* [4] */,
                          float *shift /* [count, 4] */, float *quality /* [count, 2] */, long width, long height,
                          long count, long free, long steps, long judged) {
  Image first = {left, height, width}, second = {right, height, width};
  for (long i = 0; i < count; i++) {
    float x = pixels[2 * i], y = pixels[2 * i + 1];
    if (free == 4) settle(first, second, x, y, prior, shift + 4 * i, quality + 2 * i, 4, steps, judged);
    else settle(first, second, x, y, prior, shift + 4 * i, quality + 2 * i, 3, steps, judged);
  }
}
