// Vectors as wide as the instruction set allows, and the elementary functions on them.
#pragma once
#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "scratch.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#else
#ifdef __aarch64__
#include <arm_neon.h>
#endif
#define LANES 4
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t ivec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define AT(pointer) (*(vec *)(pointer))
#define INTEGERS_AT(pointer) (*(ivec *)(pointer))
#define TO_INTEGERS(x) __builtin_convertvector(x, ivec)
#define TO_FLOATS(x) __builtin_convertvector(x, vec)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#define ALIGNED __attribute__((aligned(64)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LOG2_E 1.44269504f
#define ROUNDER 12582912.f  // 1.5 * 2^23: adding it leaves a float's nearest integer in the low bits

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec pick(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }
INLINE vec vabs(vec x) { return (vec)((ivec)x & 0x7fffffff); }
INLINE vec vround(vec x) { return (x + ROUNDER) - ROUNDER; }

INLINE vec lane_numbers(void) {
  static const float numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return AT(numbers);
}

#if LANES == 16
INLINE vec vmax(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vsqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE float vsum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE unsigned bits(ivec mask) { return _mm512_movepi32_mask((__m512i)mask); }
INLINE int any(ivec mask) { return bits(mask) != 0; }
INLINE int any_above(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ) != 0; }
#elif LANES == 8
INLINE vec vmax(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vmin(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vsqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE float vsum(vec x) {
  __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  half += _mm_movehl_ps(half, half);
  return half[0] + half[1];
}
INLINE unsigned bits(ivec mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE int any(ivec mask) { return bits(mask) != 0; }
INLINE int any_above(vec a, vec b) { return any(a > b); }
#elif defined(__aarch64__)
INLINE vec vmax(vec a, vec b) { return (vec)vmaxnmq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vec vmin(vec a, vec b) { return (vec)vminnmq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE vec vsqrt(vec x) { return (vec)vsqrtq_f32((float32x4_t)x); }
INLINE float vsum(vec x) { return vaddvq_f32((float32x4_t)x); }
INLINE unsigned bits(ivec mask) { return vaddvq_u32((uint32x4_t)(mask & (ivec){1, 2, 4, 8})); }
INLINE int any(ivec mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
INLINE int any_above(vec a, vec b) { return any(a > b); }
#else
INLINE vec vmax(vec a, vec b) { return pick(a > b, a, b); }
INLINE vec vmin(vec a, vec b) { return pick(a < b, a, b); }
INLINE vec vsqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE float vsum(vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE unsigned bits(ivec mask) { return (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8); }
INLINE int any(ivec mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
INLINE int any_above(vec a, vec b) { return any(a > b); }
#endif

// Lane i of the result is the sum of parts[i], of which there are LANES.
INLINE vec vsums(const vec *parts) {
  const ivec even = 2 * TO_INTEGERS(lane_numbers());
  vec level[LANES];
  UNROLL for (int i = 0; i < LANES; i++) level[i] = parts[i];
  UNROLL for (int count = LANES / 2; count; count /= 2)
    UNROLL for (int i = 0; i < count; i++)
      level[i] = __builtin_shuffle(level[2 * i], level[2 * i + 1], even) +
                 __builtin_shuffle(level[2 * i], level[2 * i + 1], even + 1);
  return level[0];
}

// totals[i] is the sum of parts[i]. Both have room for `count`, rounded up to a multiple of LANES.
INLINE void vtotals(const vec *parts, float *totals, const int count) {
  UNROLL for (int first = 0; first < count; first += LANES) AT(totals + first) = vsums(parts + first);
}

// 2^x for -125 < x < 127, to a relative error of 2e-7 (a minimax fit on [-0.5, 0.5]).
INLINE vec vexp2_bounded(vec x) {
  vec shifted = x + ROUNDER, f = x - (shifted - ROUNDER);
  vec p = 1 + f * (6.931469775e-01f + f * (2.402224192e-01f +
          f * (5.550733868e-02f + f * (9.671523579e-03f + f * 1.326471763e-03f))));
  return (vec)((ivec)p + ((ivec)shifted << 23));
}

// The floor keeps products of results clear of denormal numbers, which are slow.
INLINE vec vexp2(vec x) { return vexp2_bounded(vmax(x, splat(-60))); }
INLINE vec vexp(vec x) { return vexp2(x * LOG2_E); }
INLINE vec vsigmoid(vec x) { return 1 / (1 + vexp(vmin(-x, splat(60)))); }

// ln(1 + x) for 0 <= x <= 1, by the series of 2 artanh(s).
INLINE vec vlog1p(vec x) {
  vec s = x / (2 + x), q = s * s;
  return s * (2 + q * (2.f / 3 + q * (2.f / 5 + q * (2.f / 7 + q * (2.f / 9 + q * (2.f / 11 + q * (2.f / 13)))))));
}

INLINE vec vlog(vec x) {
  vec mantissa = (vec)(((ivec)x & 0x7fffff) | 0x3f800000);
  return TO_FLOATS(((ivec)x >> 23) - 127) * (1 / LOG2_E) + vlog1p(mantissa - 1);
}

INLINE vec vsoftplus(vec x) { return vmax(x, splat(0)) + vlog1p(vexp(-vabs(x))); }

// The normal distribution's tail beyond 0 <= a <= 6, from a minimax fit of its logarithm.
INLINE vec vnormal_tail(vec a) {
  return vexp2_bounded(-1 + a * (-1.151070158e+00f + a * (-4.593682183e-01f +
                       a * (-5.238801282e-02f + a * (7.300649772e-03f + a * -5.028651335e-04f)))));
}

// The exact (erf) GELU, to an absolute error of 1e-6.
INLINE vec vgelu(vec x) {
  vec a = vmin(vabs(x), splat(6));
  return vmax(x, splat(0)) - a * vnormal_tail(a);
}

INLINE vec vgelu_slope(vec x) {
  vec a = vmin(vabs(x), splat(6));
  vec negative_side = vnormal_tail(a) - 0.39894228f * a * vexp2_bounded(-0.5f * LOG2_E * a * a);
  return pick(x < 0, negative_side, 1 - negative_side);
}
