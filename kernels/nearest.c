// The nearest points in a plane, by trying them all: for a thousand, that is quicker than building a tree.
#include "vector.h"

#define MOST 3

// points: [count, 2]; queries: [wanted, 2]. rows and distances: [wanted, k], nearest first, with k up to MOST.
// Each lane holds another query.
void wam_nearest(const float *points /* [count, 2] */, const float *queries /* [wanted, 2] */,
                 int64_t *rows /* [wanted, k] */, double *distances /* [wanted, k] */, long count, long wanted,
                 long k) {
  for (long first = 0; first < wanted; first += LANES) {
    vec x = {0}, y = {0}, squared[MOST];
    ivec row[MOST] = {0};
    for (long lane = 0; lane < LANES; lane++)
      x[lane] = queries[2 * MIN(first + lane, wanted - 1)], y[lane] = queries[2 * MIN(first + lane, wanted - 1) + 1];
    UNROLL for (int n = 0; n < MOST; n++) squared[n] = splat(INFINITY);
    for (int32_t i = 0; i < count; i++) {
      vec dx = x - points[2 * i], dy = y - points[2 * i + 1], own = dx * dx + dy * dy;
      ivec own_row = i + (ivec){0};
      UNROLL for (int n = 0; n < MOST; n++) {
        if (n >= k) break;
        ivec swap = (own < squared[n]) & (own_row ^ row[n]);
        vec further = vmax(own, squared[n]);
        squared[n] = vmin(own, squared[n]), own = further, row[n] ^= swap, own_row ^= swap;
      }
    }
    for (long lane = 0; lane < MIN(LANES, wanted - first); lane++)
      for (long n = 0; n < k; n++)
        rows[k * (first + lane) + n] = row[n][lane], distances[k * (first + lane) + n] = sqrtf(squared[n][lane]);
  }
}
