// Semi-global matching (Hirschmüller 2008) from the left, from the right and from above. A vector holds several disparities.
#include "vector.h"

#define REACH 2  // costs are summed over 2 * REACH + 1 pixels each way
#define SIDE (2 * REACH + 1)
#define STEEPEST 31
#define SMALL_STEP 200  // the penalties for a disparity that changes by one, and by more
#define LARGE_STEP 800
#define RIVAL_PERCENT 90  // the best cost must be under this share of any that is not its neighbour
#define NEVER 0x3fff
#define SPARE_COST 4000  // of the disparities that only fill the last vector: more than any path of a real one costs
#define DEPTH (2 * LANES)

typedef int16_t costs __attribute__((vector_size(2 * DEPTH), aligned(2), may_alias));
#define COSTS(pointer) (*(costs *)(pointer))
#define EACH_DISPARITY for (long d = 0; d < count; d += DEPTH)

INLINE costs same(int16_t value) { return value + (costs){0}; }

INLINE costs numbers(void) {
  static const int16_t all[32] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                  16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  return COSTS(all);
}

#if LANES == 16
INLINE costs lower(costs a, costs b) { return (costs)_mm512_min_epi16((__m512i)a, (__m512i)b); }
INLINE costs higher(costs a, costs b) { return (costs)_mm512_max_epi16((__m512i)a, (__m512i)b); }
INLINE int16_t lowest(costs x) {
  __m256i half = _mm256_min_epi16(_mm512_castsi512_si256((__m512i)x), _mm512_extracti64x4_epi64((__m512i)x, 1));
  return _mm_cvtsi128_si32(_mm_minpos_epu16(_mm_min_epi16(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1))));
}
#elif LANES == 8
INLINE costs lower(costs a, costs b) { return (costs)_mm256_min_epi16((__m256i)a, (__m256i)b); }
INLINE costs higher(costs a, costs b) { return (costs)_mm256_max_epi16((__m256i)a, (__m256i)b); }
INLINE int16_t lowest(costs x) {
  __m128i half = _mm_min_epi16(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  return _mm_cvtsi128_si32(_mm_minpos_epu16(half));
}
#elif defined(__aarch64__)
INLINE costs lower(costs a, costs b) { return (costs)vminq_s16((int16x8_t)a, (int16x8_t)b); }
INLINE costs higher(costs a, costs b) { return (costs)vmaxq_s16((int16x8_t)a, (int16x8_t)b); }
INLINE int16_t lowest(costs x) { return vminvq_s16((int16x8_t)x); }
#elif defined(__SSE2__)
#include <emmintrin.h>
INLINE costs lower(costs a, costs b) { return (costs)_mm_min_epi16((__m128i)a, (__m128i)b); }
INLINE costs higher(costs a, costs b) { return (costs)_mm_max_epi16((__m128i)a, (__m128i)b); }
INLINE int16_t lowest(costs x) {
  x = lower(x, (costs)_mm_srli_si128((__m128i)x, 8)), x = lower(x, (costs)_mm_srli_si128((__m128i)x, 4));
  return MIN(x[0], x[1]);
}
#else
INLINE costs lower(costs a, costs b) { return ((a < b) & a) | ((a >= b) & b); }
INLINE costs higher(costs a, costs b) { return ((a > b) & a) | ((a <= b) & b); }
INLINE int16_t lowest(costs x) {
  int16_t least = x[0];
  for (int k = 1; k < DEPTH; k++) least = MIN(least, x[k]);
  return least;
}
#endif

// A row's clipped gradient and its brightness, each with its range within half a pixel: out [2, 3, stride].
// What lies past the row is black and flat.
static void describe(const uint8_t *pixels, long h, long w, long y, int mirrored, int16_t *out, long stride) {
  const uint8_t *above = pixels + MAX(y - 1, 0) * w, *own = pixels + y * w, *below = pixels + MIN(y + 1, h - 1) * w;
  int16_t plain[2][w];
  plain[0][0] = plain[0][w - 1] = 0;
  for (long x = 1; x < w - 1; x++) {
    int16_t slope = 2 * (own[x + 1] - own[x - 1]) + above[x + 1] - above[x - 1] + below[x + 1] - below[x - 1];
    plain[0][x] = MIN(MAX(slope, -STEEPEST), STEEPEST);
  }
  for (long x = 0; x < w; x++) plain[1][x] = own[x];
  for (int kind = 0; kind < 2; kind++) {
    int16_t *value = out + 3 * kind * stride, *least = value + stride, *most = least + stride;
    if (mirrored)
      for (long x = 0; x < w; x++) value[x] = plain[kind][w - 1 - x];
    else
      memcpy(value, plain[kind], w * sizeof(int16_t));
    least[0] = most[0] = value[0], least[w - 1] = most[w - 1] = value[w - 1];
    for (long x = 1; x < w - 1; x++) {
      int16_t before = (value[x - 1] + value[x]) >> 1, after = (value[x + 1] + value[x]) >> 1;
      least[x] = MIN(value[x], MIN(before, after)), most[x] = MAX(value[x], MAX(before, after));
    }
  }
}

// Birchfield and Tomasi's dissimilarity (1998) of a described pixel, and of those that follow the other.
INLINE costs dissimilarity(const int16_t *left, const int16_t *right, long stride) {
  costs cost = {0};
  UNROLL for (int kind = 0; kind < 2; kind++) {
    const int16_t *a = left + 3 * kind * stride, *b = right + 3 * kind * stride;
    costs one = higher(a[0] - COSTS(b + 2 * stride), COSTS(b + stride) - a[0]);
    costs other = higher(COSTS(b) - a[2 * stride], a[stride] - COSTS(b));
    cost += higher(lower(one, other), same(0)) >> 2 * kind;
  }
  return cost;
}

// Sums it along the row into `row`, and gives `total` [w, count] the change. Only the first `real` disparities have any.
static void add_row(const int16_t *left, const int16_t *right, long stride, int16_t *row, int16_t *total, long w, long count,
                    long real) {
  EACH_DISPARITY {
    costs is_real = numbers() < (int16_t)(real - d), window[SIDE];
    UNROLL for (int k = 0; k < SIDE; k++) window[k] = dissimilarity(left + MAX(k - REACH, 0), right + w - 1 - MAX(k - REACH, 0) + d, stride);
    for (long x = 0; x < w; x++, row += DEPTH) {
      costs sum = window[0];
      UNROLL for (int k = 1; k < SIDE; k++) sum += window[k - 1] = window[k];
      COSTS(total + x * count + d) += (sum - COSTS(row)) & is_real, COSTS(row) = sum;
      long next = MIN(x + REACH + 1, w - 1);
      window[SIDE - 1] = dissimilarity(left + next, right + w - 1 - next + d, stride);
    }
  }
}

// One step of a path, which may be in place. `least` is the lowest of `before`. Gives the lowest of `after`.
// The neighbours come from shuffles, since a load across two vectors that were just stored would wait for both.
INLINE int16_t extend(const int16_t *cost, const int16_t *before, int16_t least, int16_t *after, long count) {
  costs best = same(NEVER), below = best, here = COSTS(before);
  EACH_DISPARITY {
    costs above = d + DEPTH < count ? COSTS(before + d + DEPTH) : same(NEVER);
    costs beside = lower(__builtin_shuffle(below, here, numbers() + (DEPTH - 1)), __builtin_shuffle(here, above, numbers() + 1));
    costs own = COSTS(cost + d) + lower(lower(here, beside + SMALL_STEP) - least, same(LARGE_STEP));
    COSTS(after + d) = own, best = lower(best, own), below = here, here = above;
  }
  return lowest(best);
}

// paths: three of [w, count]; the first becomes their sum. A disparity must be distinct, and what the right image would
// choose too. The vectors' loop has no branch, so that the processor can overlap its pixels.
INLINE void choose_row(int16_t *const paths[3], int16_t *out, long w, long count, long real) {
  int16_t leasts[w], bests[w], rivals[w], before[w], after[w];
  uint64_t right[w + count];  // each right pixel's best offer: its cost, its left pixel and its disparity
  for (long x = 0; x < w; x++) {
    int16_t *sum = paths[0] + x * count;
    costs low = same(NEVER), where = low, second = low;
    EACH_DISPARITY {
      costs own = COSTS(sum + d) += COSTS(paths[1] + x * count + d) + COSTS(paths[2] + x * count + d), is_lower = own < low;
      where = (is_lower & (numbers() + (int16_t)d)) | (~is_lower & where);
      second = lower(second, higher(low, own)), low = lower(low, own);
    }
    int16_t least = leasts[x] = lowest(low), best = bests[x] = lowest(where | ((low != least) & NEVER));
    costs is_beside = (where - best > -2) & (where - best < 2);
    rivals[x] = lowest((is_beside & second) | (~is_beside & low));
  }
  for (long x = 0; x < w + count; x++) right[x] = (uint64_t)NEVER << 48;  // above any distinct offer, and below the others
  for (long x = 0; x < w; x++) {
    const int least = leasts[x], best = bests[x];
    const int16_t *sum = paths[0] + x * count + best;
    int reach = (best > 0) & (best < real - 1);
    before[x] = sum[-reach], after[x] = sum[reach], out[x] = -(rivals[x] * RIVAL_PERCENT <= least * 100);
    uint64_t offer = (uint64_t)(least | (out[x] & NEVER)) << 48 | x << 16 | best;
    right[count + x - best] = MIN(right[count + x - best], offer);
  }
  for (long x = 0; x < w; x++) {  // the vertex of a parabola
    float bend = MAX(before[x] + after[x] - 2 * leasts[x], 1);
    out[x] |= (int)(16 * bests[x] + 8 * (before[x] - after[x]) / bend + 0.5f);
  }
  for (long x = 0; x < w; x++) {
    int contradicted = 1;
    UNROLL for (int up = 0; up < 2; up++) {
      int whole = (MAX(out[x], 0) + 15 * up) >> 4;
      uint64_t theirs = right[count + x - whole];
      contradicted &= (theirs >> 48 != NEVER) & (abs((uint16_t)theirs - whole) > 1);
    }
    out[x] |= -contradicted;
  }
}

// w is over 2. real: the disparities to try, a multiple of 16.
// out is in sixteenths of a pixel, and -1 where unknown.
int wam_semi_global(const uint8_t *left /* [h, w] */, const uint8_t *right /* [h, w] */, int16_t *out /* [h, w] */,
                    long h, long w, long real) {
  long count = (real + DEPTH - 1) / DEPTH * DEPTH, wide = w + count, plane = w * count;
  ZEROED(int16_t, all, (SIDE + 4) * plane + count + 12 * wide + w);
  // The paths come from the left, from the right and from above. `start` is what they begin with.
  int16_t *total = all + SIDE * plane, *paths[3] = {total + plane, total + 2 * plane, total + 3 * plane};
  int16_t *start = total + 4 * plane, *described = start + count, *least_above = described + 12 * wide;
  for (long x = 0; x < w; x++)
    for (long d = real; d < count; d++) total[x * count + d] = SPARE_COST;
  for (long y = -2 * REACH; y < h; y++) {
    for (int side = 0; side < 2; side++)
      describe(side ? right : left, h, w, MIN(MAX(y + REACH, 0), h - 1), side, described + 6 * side * wide, wide);
    add_row(described, described + 6 * wide, wide, all + (y + 2 * REACH) % SIDE * plane, total, w, count, real);
    if (y < 0) continue;
    int16_t least[2] = {0, 0};
    for (long x = 0, at = 0, back = plane - count; x < w; x++, at += count, back -= count) {
      least[0] = extend(total + at, x ? paths[0] + at - count : start, least[0], paths[0] + at, count);
      least[1] = extend(total + back, x ? paths[1] + back + count : start, least[1], paths[1] + back, count);
      least_above[x] = extend(total + at, paths[2] + at, least_above[x], paths[2] + at, count);
    }
    choose_row(paths, out + y * w, w, count, real);
  }
  return DONE;
}
