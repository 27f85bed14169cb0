// Semi-global matching (Hirschmüller 2008) from the left, from the right and from above. A vector holds 16 disparities.
#include "vector.h"

#define REACH 2  // costs are summed over 2 * REACH + 1 pixels each way
#define SIDE (2 * REACH + 1)
#define STEEPEST 31
#define SMALL_STEP 200  // the penalties for a disparity that changes by one, and by more
#define LARGE_STEP 800
#define RIVAL_PERCENT 90  // the best cost must be under this share of any that is not its neighbour
#define NEVER 0x3fff
#define DEPTH (LANES > 4 ? 16 : 8)

typedef int16_t costs __attribute__((vector_size(2 * DEPTH), aligned(2), may_alias));
#define COSTS(pointer) (*(costs *)(pointer))
#define EACH_DISPARITY for (long d = 0; d < count; d += DEPTH)

INLINE costs same(int16_t value) { return value + (costs){0}; }

#if LANES > 4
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

// Birchfield and Tomasi's dissimilarity (1998), summed along the row into `row` [w, count]. `total` takes the change.
static void add_row(const int16_t *left, const int16_t *right, long stride, int16_t *own, int16_t *row, int16_t *total,
                    long w, long count) {
  EACH_DISPARITY {
    for (long x = 0; x < w; x++) {
      costs cost = {0};
      UNROLL for (int kind = 0; kind < 2; kind++) {
        const int16_t *a = left + 3 * kind * stride + x, *b = right + 3 * kind * stride + w - 1 - x + d;
        costs one = higher(a[0] - COSTS(b + 2 * stride), COSTS(b + stride) - a[0]);
        costs other = higher(COSTS(b) - a[2 * stride], a[stride] - COSTS(b));
        cost += higher(lower(one, other), same(0)) >> 2 * kind;
      }
      COSTS(own + (x + REACH) * DEPTH) = cost;
    }
    for (long k = 0; k < REACH; k++)
      COSTS(own + k * DEPTH) = COSTS(own + REACH * DEPTH), COSTS(own + (w + REACH + k) * DEPTH) = COSTS(own + (w + REACH - 1) * DEPTH);
    for (long x = 0; x < w; x++) {
      costs sum = {0};
      UNROLL for (int k = 0; k < SIDE; k++) sum += COSTS(own + (x + k) * DEPTH);
      COSTS(total + x * count + d) += sum - COSTS(row + x * count + d), COSTS(row + x * count + d) = sum;
    }
  }
}

// One step of a path. `before` has NEVER on both sides, and `least` is its lowest. Gives the lowest of `after`.
INLINE int16_t extend(const int16_t *cost, const int16_t *before, int16_t least, int16_t *after, long count) {
  costs best = same(NEVER);
  EACH_DISPARITY {
    costs beside = lower(COSTS(before + d - 1), COSTS(before + d + 1)) + SMALL_STEP;
    costs own = COSTS(cost + d) + lower(lower(COSTS(before + d), beside) - least, same(LARGE_STEP));
    COSTS(after + d) = own, best = lower(best, own);
  }
  return lowest(best);
}

// paths: three rows of `stride` for each pixel. A disparity must be distinct, and what the right image would choose too.
static void choose_row(int16_t *const paths[3], long stride, int16_t *out, long w, long count) {
  static const int16_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  int16_t sum[count], right_cost[w + count], right_best[w + count];
  for (long x = 0; x < w + count; x++) right_cost[x] = NEVER, right_best[x] = -1;
  for (long x = 0; x < w; x++) {
    costs low = same(NEVER), where = low, rival = low;
    EACH_DISPARITY {
      long at = x * stride + d;
      low = lower(low, COSTS(sum + d) = COSTS(paths[0] + at) + COSTS(paths[1] + at) + COSTS(paths[2] + at));
    }
    int16_t least = lowest(low);
    EACH_DISPARITY where = lower(where, (COSTS(numbers) + (int16_t)d) | ((COSTS(sum + d) != least) & NEVER));
    int16_t best = lowest(where);
    EACH_DISPARITY {
      costs off = COSTS(numbers) + (int16_t)(d - best);
      rival = lower(rival, COSTS(sum + d) | ((off > -2) & (off < 2) & NEVER));
    }
    out[x] = -1;
    if (lowest(rival) * RIVAL_PERCENT <= least * 100) continue;
    if (least < right_cost[count + x - best]) right_cost[count + x - best] = least, right_best[count + x - best] = best;
    out[x] = 16 * best;
    if (best == 0 || best == count - 1) continue;
    float bend = MAX(sum[best - 1] + sum[best + 1] - 2 * least, 1);
    out[x] = 16 * best + 8 * (sum[best - 1] - sum[best + 1]) / bend + 0.5f;  // the vertex of a parabola
  }
  for (long x = 0; x < w; x++) {
    int contradicted = out[x] >= 0;
    for (int up = 0; up < 2 && contradicted; up++) {
      int whole = (out[x] + 15 * up) >> 4, theirs = right_best[count + x - whole];
      contradicted = theirs >= 0 && abs(theirs - whole) > 1;
    }
    if (contradicted) out[x] = -1;
  }
}

// w is over 2. count: the disparities to try, a multiple of 16.
// out is in sixteenths of a pixel, and -1 where unknown.
int wam_semi_global(const uint8_t *left /* [h, w] */, const uint8_t *right /* [h, w] */, int16_t *out /* [h, w] */,
                    long h, long w, long count) {
  long wide = w + count, stride = count + DEPTH, plane = w * count, path = (w + 2) * stride + DEPTH;
  ZEROED(int16_t, all, (SIDE + 1) * plane + 4 * path + (w + SIDE) * DEPTH + 12 * wide + w);
  int16_t *total = all + SIDE * plane, *buffers = total + plane, *own = buffers + 4 * path;
  int16_t *described = own + (w + SIDE) * DEPTH, *least_above = described + 12 * wide, *paths[4];
  for (int k = 0; k < 4; k++) {  // from the left, from the right, from above, and the row before's from above
    paths[k] = buffers + k * path + DEPTH + stride;
    for (long x = -1; x <= w + 1; x++) COSTS(paths[k] + x * stride - DEPTH) = same(NEVER);
  }
  for (long y = -2 * REACH; y < h; y++) {
    for (int side = 0; side < 2; side++)
      describe(side ? right : left, h, w, MIN(MAX(y + REACH, 0), h - 1), side, described + 6 * side * wide, wide);
    add_row(described, described + 6 * wide, wide, own, all + (y + 2 * REACH) % SIDE * plane, total, w, count);
    if (y < 0) continue;
    int16_t least[2] = {0, 0}, *spare = paths[3];
    paths[3] = paths[2], paths[2] = spare;
    for (long x = 0, back = w - 1; x < w; x++, back--) {
      least[0] = extend(total + x * count, paths[0] + (x - 1) * stride, least[0], paths[0] + x * stride, count);
      least[1] = extend(total + back * count, paths[1] + (back + 1) * stride, least[1], paths[1] + back * stride, count);
      least_above[x] = extend(total + x * count, paths[3] + x * stride, least_above[x], paths[2] + x * stride, count);
    }
    choose_row(paths, stride, out + y * w, w, count);
  }
  return DONE;
}
