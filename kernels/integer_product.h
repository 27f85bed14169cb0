// Dot products in 16-bit fixed point, of which x86 does twice as many at once as in float32. Vectors are scaled so
// that the longest has length 32,000: no sum overflows, and it errs by about 1e-5 of the largest that is possible.
#pragma once
#include "tile.h"

#define HAS_INTEGER_PRODUCT (LANES >= 8)
#define INTEGER_ROWS 6

// x: [rows, k] to pairs: [rows, k / 2]. Returns the value of one unit.
static float quantise(const float *x, int32_t *pairs, long rows, long k) {
  float longest = 1e-20f;
  for (long i = 0; i < rows; i++) {
    vec squares = splat(0);
    for (long c = 0; c < k; c += LANES) squares += AT(x + i * k + c) * AT(x + i * k + c);
    longest = MAX(longest, vsum(squares));
  }
  typedef int16_t shorts __attribute__((vector_size(2 * LANES), aligned(4), may_alias));
  const float unit = sqrtf(longest) / 32000;
  for (long i = 0; i < rows * k; i += LANES)
    *(shorts *)(pairs + i / 2) = __builtin_convertvector(TO_INTEGERS(vround(AT(x + i) * (1 / unit))), shorts);
  return unit;
}

INLINE int has_vnni(void) {
#if LANES == 16
  return __builtin_cpu_supports("avx512vnni") && !getenv("WAM_NO_VNNI");  // the variable lets tests reach the other branch
#else
  return 0;
#endif
}

INLINE ivec add_pair_products(ivec sum, ivec a, ivec b, const int vnni) {
#if LANES == 16
  if (!vnni) return sum + (ivec)_mm512_madd_epi16((__m512i)a, (__m512i)b);
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));  // not every processor of this build has it
#elif LANES == 8
  sum += (ivec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#endif
  return sum;
}

INLINE void integer_tile(const int32_t *a, const int32_t *panel, int32_t *out, long pairs, const int vnni) {
  ivec sum[INTEGER_ROWS][PANEL_VECTORS] = {0};
#define EACH UNROLL for (int i = 0; i < INTEGER_ROWS; i++) UNROLL for (int j = 0; j < PANEL_VECTORS; j++)
  for (long k = 0; k < pairs; k++)
    EACH sum[i][j] = add_pair_products(sum[i][j], (ivec){0} + a[i * pairs + k], INTEGERS_AT(panel + k * PANEL + j * LANES), vnni);
  EACH INTEGERS_AT(out + i * PANEL + j * LANES) = sum[i][j];
#undef EACH
}

// odds[rows, PANEL] = exp(unit * a panel + bias). Rows are read and written up to a multiple of INTEGER_ROWS.
static void integer_odds(const int32_t *a, const int32_t *panel, const float *bias, float *odds, long rows, long pairs,
                         float unit, int vnni) {
  for (long row = 0; row < rows; row += INTEGER_ROWS) {
    float *own = odds + row * PANEL;
    if (vnni)
      integer_tile(a + row * pairs, panel, (int32_t *)own, pairs, 1);
    else
      integer_tile(a + row * pairs, panel, (int32_t *)own, pairs, 0);
    for (long i = 0; i < INTEGER_ROWS; i++)
      UNROLL for (int j = 0; j < PANEL; j += LANES) {
        vec score = TO_FLOATS(INTEGERS_AT(own + i * PANEL + j)) * (unit * LOG2_E) + AT(bias + j) * LOG2_E;
        AT(own + i * PANEL + j) = vexp2(vmin(score, splat(100)));
      }
  }
}
