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

// Each lane's pixel of a row and the next one, in its two lowest bytes. A shuffle takes a quarter of the time of a
// load for each lane, and reaches as far as a vector of places that are less than WIDEST_STEP apart.
#if LANES == 16
#define WIDEST_STEP 3.5f
INLINE ivec pairs_at(const uint8_t *row, ivec left) {
  ivec even = (ivec)_mm512_loadu_si512(row), odd = (ivec)_mm512_loadu_si512(row + 2);
  return __builtin_shuffle(even, odd, (left >> 2) + (left & 2) * (LANES / 2)) >> ((left & 1) << 3);
}
#elif LANES == 8
#define WIDEST_STEP 1.95f
INLINE ivec pairs_at(const uint8_t *row, ivec left) {
  __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)row));
  return (ivec)_mm256_shuffle_epi8(bytes, (__m256i)(left | (left + 1) << 8));
}
#elif defined(__aarch64__)
#define WIDEST_STEP 3.5f
INLINE ivec pairs_at(const uint8_t *row, ivec left) {
  return (ivec)vqtbl1q_u8(vld1q_u8(row), (uint8x16_t)(left | (left + 1) << 8));
}
#else
#define WIDEST_STEP 0.f  // SSE2 has no such shuffle
INLINE ivec pairs_at(const uint8_t *row, ivec left) { __builtin_unreachable(); }
#endif

// At places that are within a shuffle's reach right of a pixel and `rows` below it, and are counted from it.
INLINE vec nearby(const uint8_t *row, long w, vec u, vec v, const int rows) {
  ivec left = TO_INTEGERS(u), top = TO_INTEGERS(v), above = pairs_at(row, left), below = pairs_at(row + w, left);
  for (int32_t y = 1; y < rows; y++) {
    ivec lower = top >= y, next = pairs_at(row + (y + 1) * w, left);
    above = (lower & below) | (~lower & above), below = (lower & next) | (~lower & below);
  }
  return blended(above, below, u - TO_FLOATS(left), v - TO_FLOATS(top));
}

// At (x, y) + map * (column - middle, row), for rows -reach to reach. map is 2x2.
INLINE void sample_warped(Image image, float x, float y, const float *map, int middle, int reach, float *out) {
  const float a = map[0], b = map[1], c = map[2], d = map[3], slack = 1e-3f;
  const float wide = fabsf(a) * ROW + fabsf(b) * reach + 1, high = fabsf(c) * ROW + fabsf(d) * reach + 1;
  const float span = fabsf(c) * (LANES - 1) + slack;
  const int near = fabsf(a) < WIDEST_STEP && span < LANES / 2 && x > wide && y > high &&
                   x + wide < image.w - 1 && y + high + span + 3 < image.h && image.w > 4 * LANES + 2;
  // Each lane's way from the least x and the least y of its vector.
  const vec along = a * lane_numbers() - MIN(a * (LANES - 1), 0), down = c * lane_numbers() - MIN(c * (LANES - 1), 0);
  for (int row = -reach; row <= reach; row++)
    for (int column = -middle; column < ROW - middle; column += LANES, out += LANES) {
      float u = x + a * column + b * row + MIN(a * (LANES - 1), 0), v = y + c * column + d * row + MIN(c * (LANES - 1), 0);
      if (!near) {
        AT(out) = anywhere(image, u + along, v + down);
        continue;
      }
      const uint8_t *corner = image.pixels + (long)v * image.w + (long)u;
      vec right = along + (u - (long)u), below = down + (v - (long)v);
      AT(out) = c == 0    ? nearby(corner, image.w, right, below, 1)  // as between rectified images
                : span < 1 ? nearby(corner, image.w, right, below, 2)
                           : nearby(corner, image.w, right, below, (int)span + 2);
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
