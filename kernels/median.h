// Medians, which reorder their values.
#pragma once
#include <math.h>

// Hoare's selection: the value that sorting would put at `rank`.
static inline double ranked(double *values, long count, long rank) {
  for (long low = 0, high = count - 1; low < high;) {
    double pivot = values[rank];
    long i = low, j = high;
    while (i <= j) {
      while (values[i] < pivot) i++;
      while (values[j] > pivot) j--;
      if (i <= j) {
        double kept = values[i];
        values[i++] = values[j], values[j--] = kept;
      }
    }
    if (j < rank) low = i;
    if (rank < i) high = j;
  }
  return values[rank];
}

// As geometry/statistics.py's, of the values' roots if they are `squared`.
static inline double median(double *values, long count, int squared) {
  double upper = ranked(values, count, count / 2), lower = count % 2 ? upper : values[0];
  for (long i = 1; i < count / 2 && count % 2 == 0; i++) lower = values[i] > lower ? values[i] : lower;
  return squared ? (sqrt(upper) + sqrt(lower)) / 2 : (upper + lower) / 2;
}
