// Bilinear samples of 8-bit images, a row of a patch at a time. Edges repeat.
#pragma once
#include "vector.h"

#define ROW 16  // stored samples a row of a patch; the spare ones carry no weight

typedef struct {
  const uint8_t *pixels;
  long h, w;
} Image;

INLINE vec widened(const uint8_t *bytes) {
#if LANES == 16
  return TO_FLOATS((ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)bytes)));
#elif LANES == 8
  return TO_FLOATS((ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes)));
#else
  return TO_FLOATS(((ivec){bytes[0], bytes[1], bytes[2], bytes[3]}));
#endif
}

// above and below: each place's two pairs of pixels, the left one in the lowest byte.
INLINE vec blended(ivec above, ivec below, vec right, vec down) {
  vec a = TO_FLOATS(above & 255), b = TO_FLOATS(below & 255);
  a += right * (TO_FLOATS(above >> 8 & 255) - a), b += right * (TO_FLOATS(below >> 8 & 255) - b);
  return a + down * (b - a);
}

INLINE vec anywhere(Image image, vec u, vec v) {
  u = vmin(vmax(u, splat(0)), splat(image.w - 1.001f)), v = vmin(vmax(v, splat(0)), splat(image.h - 1.001f));
  ivec left = TO_INTEGERS(u), top = TO_INTEGERS(v), at = top * (int32_t)image.w + left, above = {0}, below = {0};
  UNROLL for (int i = 0; i < LANES; i++) {
    uint16_t pairs[2];
    memcpy(pairs, image.pixels + at[i], 2), memcpy(pairs + 1, image.pixels + at[i] + image.w, 2);
    above[i] = pairs[0], below[i] = pairs[1];
  }
  return blended(above, below, u - TO_FLOATS(left), v - TO_FLOATS(top));
}

// Places in fixed point, and the fewer bits of a pixel's weight.
#define PLACE_BITS 24
#define WEIGHT_BITS 14
#define FRACTION ((1 << PLACE_BITS) - 1)

// Each lane's pixel `left` of a row and the next one, times the two halves of `weights`. A shuffle takes a quarter of the
// time of a load for each lane, and reaches as far as a vector of places that are less than WIDEST_STEP apart.
#if LANES == 16
#define WIDEST_STEP 1.9f
INLINE ivec weighed_pairs(const uint8_t *row, ivec left, ivec weights) {
  __m512i pixels = _mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)row));
  return (ivec)_mm512_madd_epi16(_mm512_permutexvar_epi16((__m512i)(left | (left + 1) << 16), pixels), (__m512i)weights);
}
#elif LANES == 8
#define WIDEST_STEP 1.95f
INLINE ivec weighed_pairs(const uint8_t *row, ivec left, ivec weights) {
  __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)row));
  return (ivec)_mm256_madd_epi16(_mm256_shuffle_epi8(bytes, (__m256i)((left | left << 16) + (int32_t)0x80018000)), (__m256i)weights);
}
#elif defined(__aarch64__)
#define WIDEST_STEP 3.5f
INLINE ivec weighed_pairs(const uint8_t *row, ivec left, ivec weights) {
  int16x8_t pairs = (int16x8_t)vqtbl1q_u8(vld1q_u8(row), (uint8x16_t)((left | left << 16) + (int32_t)0x80018000));
  return (ivec)vpaddq_s32(vmull_s16(vget_low_s16(pairs), vget_low_s16((int16x8_t)weights)), vmull_high_s16(pairs, (int16x8_t)weights));
}
#else
#define WIDEST_STEP 0.f  // SSE2 has no such shuffle
INLINE ivec weighed_pairs(const uint8_t *row, ivec left, ivec weights) { __builtin_unreachable(); }
#endif

// At places that are within a shuffle's reach right of a pixel and `rows` below it, and are counted from it.
INLINE vec nearby(const uint8_t *row, long w, ivec u, ivec v, const int rows) {
  ivec left = u >> PLACE_BITS, right = (u & FRACTION) >> (PLACE_BITS - WEIGHT_BITS);
  ivec weights = (right << 16) + (1 << WEIGHT_BITS) - right;
  ivec above = weighed_pairs(row, left, weights), below = weighed_pairs(row + w, left, weights);
  for (int32_t y = 1; y < rows; y++) {
    ivec lower = v >= y << PLACE_BITS, next = weighed_pairs(row + (y + 1) * w, left, weights);
    above = (lower & below) | (~lower & above), below = (lower & next) | (~lower & below);
  }
  vec down = TO_FLOATS(v & FRACTION) * (1.f / (1 << PLACE_BITS));
  return (TO_FLOATS(above) + down * TO_FLOATS(below - above)) * (1.f / (1 << WEIGHT_BITS));
}

INLINE long fixed(float pixels) { return pixels * (1 << PLACE_BITS); }

// As below, for a patch that is well inside the image, and whose vectors each span no more than `rows`.
INLINE void sample_inside(Image image, float x, float y, const float *map, int middle, int reach, const int rows, float *out) {
  const long a = fixed(map[0]), b = fixed(map[1]), c = fixed(map[2]), d = fixed(map[3]);
  // Each lane's way from the least x and the least y of its vector.
  const long least_x = MIN(a * (LANES - 1), 0), least_y = MIN(c * (LANES - 1), 0);
  const ivec lanes = TO_INTEGERS(lane_numbers()), along = (int32_t)a * lanes - (int32_t)least_x, down = (int32_t)c * lanes - (int32_t)least_y;
  for (int row = -reach; row <= reach; row++)
    for (int column = -middle; column < ROW - middle; column += LANES, out += LANES) {
      long u = fixed(x) + a * column + b * row + least_x, v = fixed(y) + c * column + d * row + least_y;
      const uint8_t *corner = image.pixels + (v >> PLACE_BITS) * image.w + (u >> PLACE_BITS);
      AT(out) = nearby(corner, image.w, along + (int32_t)(u & FRACTION), down + (int32_t)(v & FRACTION), rows);
    }
}

// At (x, y) + map * (column - middle, row), for rows -reach to reach. map is 2x2, and middle is under ROW / 2.
INLINE void sample_warped(Image image, float x, float y, const float *map, int middle, int reach, float *out) {
  const float a = map[0], b = map[1], c = map[2], d = map[3], span = fabsf(c) * (LANES - 1) + 1e-3f;
  const float wide = fabsf(a) * (ROW - 1 - middle) + fabsf(b) * reach + 1, high = fabsf(c) * (ROW - 1 - middle) + fabsf(d) * reach + 1;
  if (fabsf(a) < WIDEST_STEP && span < LANES / 2 && x > wide && y > high && x + wide < image.w - 1 &&
      y + high + span + 3 < image.h && image.w > 2 * LANES + 8) {
    if (c == 0) sample_inside(image, x, y, map, middle, reach, 1, out);  // as between rectified images
    else if (span < 1) sample_inside(image, x, y, map, middle, reach, 2, out);
    else sample_inside(image, x, y, map, middle, reach, (int)span + 2, out);
    return;
  }
  for (int row = -reach; row <= reach; row++)
    for (int column = -middle; column < ROW - middle; column += LANES, out += LANES) {
      vec columns = lane_numbers() + (float)column;
      AT(out) = anywhere(image, x + b * row + a * columns, y + d * row + c * columns);
    }
}

// The same without a map, where all samples share their weights.
INLINE void sample_upright(Image image, float x, float y, int middle, int reach, float *out) {
  static const float identity[4] = {1, 0, 0, 1};
  if (!(x >= middle && y >= reach && x < image.w - 1 - ROW + middle && y < image.h - 1 - reach))
    return sample_warped(image, x, y, identity, middle, reach, out);
  float right = x - (long)x, down = y - (long)y;
  for (int column = 0; column < ROW; column += LANES) {
    const uint8_t *row = image.pixels + ((long)y - reach) * image.w + (long)x - middle + column;
    vec upper = widened(row) + right * (widened(row + 1) - widened(row));
    for (int k = 0; k <= 2 * reach; k++) {
      row += image.w;
      vec lower = widened(row) + right * (widened(row + 1) - widened(row));
      AT(out + ROW * k + column) = upper + down * (lower - upper), upper = lower;
    }
  }
}

// The sum of a * b over `rows` rows of two patches.
INLINE float patch_dot(const float *a, const float *b, int rows) {
  vec sum = splat(0);
  for (int k = 0; k < ROW * rows; k += LANES) sum += AT(a + k) * AT(b + k);
  return vsum(sum);
}
