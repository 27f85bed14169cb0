// Vectors of doubles, as wide as a register.
#pragma once
#include "vector.h"

#define DOUBLES (LANES / 2)
#define EACH_LANE UNROLL for (int lane = 0; lane < DOUBLES; lane++)

typedef double dvec __attribute__((vector_size(sizeof(vec))));
typedef dvec unaligned_dvec __attribute__((aligned(8)));
typedef int64_t dmask __attribute__((vector_size(sizeof(vec))));

// The initialiser of a vector whose lane i is OF(i). Setting lanes one by one would go through memory.
#if DOUBLES == 8
#define BY_LANE(OF) {OF(0), OF(1), OF(2), OF(3), OF(4), OF(5), OF(6), OF(7)}
#elif DOUBLES == 4
#define BY_LANE(OF) {OF(0), OF(1), OF(2), OF(3)}
#else
#define BY_LANE(OF) {OF(0), OF(1)}
#endif
#define DOUBLE_LANES ((dmask)BY_LANE())

INLINE dvec dgather(const double *values, const long *rows, long stride) {
#define AT_ROW(lane) values[rows[lane] * stride]
  return (dvec)BY_LANE(AT_ROW);
}

INLINE dvec dsplat(double x) { return x - (dvec){0}; }
INLINE dvec dpick(dmask mask, dvec yes, dvec no) { return (dvec)((mask & (dmask)yes) | (~mask & (dmask)no)); }

INLINE double dsum(dvec x) {
  UNROLL for (int half = DOUBLES / 2; half; half /= 2) x += __builtin_shuffle(x, DOUBLE_LANES ^ half);
  return x[0];
}

// Lane i of the result is the sum of parts[i], of which there are DOUBLES.
INLINE dvec dsums(const dvec *parts) {
  dvec level[DOUBLES];
  const dmask even = 2 * DOUBLE_LANES;
  EACH_LANE level[lane] = parts[lane];
  UNROLL for (int count = DOUBLES / 2; count; count /= 2)
    UNROLL for (int i = 0; i < count; i++)
      level[i] = __builtin_shuffle(level[2 * i], level[2 * i + 1], even) +
                 __builtin_shuffle(level[2 * i], level[2 * i + 1], even + 1);
  return level[0];
}
