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

typedef int32_t unaligned_ivec __attribute__((vector_size(4 * LANES), aligned(1), may_alias));

// At places that lie in order along a line.
INLINE vec along_line(Image image, vec u, vec v) {
  u = vmin(vmax(u, splat(0)), splat(image.w - 1.001f)), v = vmin(vmax(v, splat(0)), splat(image.h - 1.001f));
  ivec left = TO_INTEGERS(u), top = TO_INTEGERS(v), above = {0}, below = {0};  // a pixel, then its right neighbour
  int32_t x0 = MIN(left[0], left[LANES - 1]), x1 = MAX(left[0], left[LANES - 1]);
  int32_t y0 = MIN(top[0], top[LANES - 1]), y1 = MAX(top[0], top[LANES - 1]);
  if (LANES > 4 && x1 - x0 < 4 * LANES && y1 - y0 < LANES / 2 &&
      (y1 + 1) * image.w + x0 + 4 * LANES + 2 <= image.h * image.w) {
    // Shuffling the few rows that the line crosses takes a quarter of the time of a load for each lane.
    ivec offset = left - x0, word = (offset >> 2) + (offset & 2) * (LANES / 2), shift = (offset & 1) << 3;
    const uint8_t *row = image.pixels + y0 * image.w + x0;
    ivec upper = __builtin_shuffle(*(unaligned_ivec *)row, *(unaligned_ivec *)(row + 2), word);
    for (int32_t y = y0; y <= y1; y++) {
      row += image.w;
      ivec lower = __builtin_shuffle(*(unaligned_ivec *)row, *(unaligned_ivec *)(row + 2), word), here = top == y;
      above |= here & upper, below |= here & lower, upper = lower;
    }
    above >>= shift, below >>= shift;
  } else {
    ivec at = top * (int32_t)image.w + left;
    UNROLL for (int i = 0; i < LANES; i++) {
      uint16_t pairs[2];
      memcpy(pairs, image.pixels + at[i], 2), memcpy(pairs + 1, image.pixels + at[i] + image.w, 2);
      above[i] = pairs[0], below[i] = pairs[1];
    }
  }
  vec a = TO_FLOATS(above & 255), b = TO_FLOATS(below & 255), right = u - TO_FLOATS(left);
  a += right * (TO_FLOATS(above >> 8 & 255) - a), b += right * (TO_FLOATS(below >> 8 & 255) - b);
  return a + (v - TO_FLOATS(top)) * (b - a);
}

// At (x, y) + map * (column - middle, row), for rows -reach to reach. map is 2x2.
INLINE void sample_warped(Image image, float x, float y, const float *map, int middle, int reach, float *out) {
  for (int row = -reach; row <= reach; row++)
    for (int column = 0; column < ROW; column += LANES, out += LANES) {
      vec across = lane_numbers() + (float)(column - middle);
      AT(out) = along_line(image, x + map[0] * across + map[1] * row, y + map[2] * across + map[3] * row);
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
