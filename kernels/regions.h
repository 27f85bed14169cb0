// Sums over the regions of an image, between which errors are taken to be independent.
#pragma once
#include <math.h>
#include <string.h>

#define CELLS 6

// The box round the rays, which lie `stride` apart, is cut into CELLS by CELLS. values: [count, width].
// sums: [CELLS * CELLS, width].
static inline void sum_regions(const double *rays, long stride, const double *values, double *sums, long count, long width) {
  double low[2] = {INFINITY, INFINITY}, high[2] = {-INFINITY, -INFINITY};
  memset(sums, 0, CELLS * CELLS * width * sizeof(double));
  for (long i = 0; i < count; i++)
    for (int k = 0; k < 2; k++) {
      double own = rays[stride * i + k];
      low[k] = own < low[k] ? own : low[k], high[k] = own > high[k] ? own : high[k];
    }
  for (long i = 0; i < count; i++) {
    int cell = 0;
    for (int k = 1; k >= 0; k--) {
      double place = (rays[stride * i + k] - low[k]) / (high[k] - low[k] + 1e-9) * CELLS;
      cell = cell * CELLS + (place > 0 ? place < CELLS ? (int)place : CELLS - 1 : 0);
    }
    for (long j = 0; j < width; j++) sums[width * cell + j] += values[width * i + j];
  }
}
