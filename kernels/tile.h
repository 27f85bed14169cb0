// The register tile behind every matrix product and dense convolution.
#pragma once
#include "vector.h"

#if LANES == 16 || defined(__aarch64__)
#define PANEL_VECTORS 4  // 32 vector registers
#define NARROW_ROWS 8
#else
#define PANEL_VECTORS 2
#define NARROW_ROWS 6
#endif
#define PANEL (PANEL_VECTORS * LANES)
#define WIDE_ROWS 6

enum { IDENTITY, GELU, EXP };

// c[row, :] = activation(bias + residual[row, :] + sum of a[row, segment, k] * b[segment, k, :]).
// A segment is one kernel row of a convolution; a plain product has one. Strides count floats.
typedef struct {
  const float *a, *b, *bias, *residual;
  float *c, *slope;  // slope: GELU's derivative, kept for the backward pass
  long a_row, a_segment, a_k, b_segment, b_k, c_row;
  long segments, k, activation;
} Product;

INLINE void tile(const Product *p, long row, const int rows, const int vectors) {
  vec sum[NARROW_ROWS][PANEL_VECTORS];
  const long a_row = p->a_row, a_k = p->a_k, b_k = p->b_k, c_row = p->c_row, depth = p->k;
  UNROLL for (int j = 0; j < vectors; j++) {
    vec bias = p->bias ? AT(p->bias + j * LANES) : splat(0);
    UNROLL for (int i = 0; i < rows; i++) sum[i][j] = bias;
  }
  for (long segment = 0; segment < p->segments; segment++) {
    const float *a = p->a + row * a_row + segment * p->a_segment, *b = p->b + segment * p->b_segment;
    for (long k = 0; k < depth; k++, a += a_k, b += b_k)
      UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += a[i * a_row] * AT(b + j * LANES);
  }
  float *c = p->c + row * c_row;
#define EACH UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0; j < vectors; j++)
  if (p->residual) EACH sum[i][j] += AT(p->residual + (row + i) * c_row + j * LANES);
  EACH AT(c + i * c_row + j * LANES) = sum[i][j];
#undef EACH
}

// Runs on a tile that was just stored, so it is still in the first-level cache.
INLINE void activate(const Product *p, long row, int rows, const int vectors) {
  float *c = p->c + row * p->c_row, *slope = p->slope ? p->slope + row * p->c_row : 0;
  const long c_row = p->c_row;
#define EACH \
  UNROLL for (int i = 0; i < rows; i++) for (long at = i * c_row, j = 0; j < vectors; j++, at += LANES)
  if (p->activation == EXP) {
    EACH AT(c + at) = vexp(vmin(AT(c + at), splat(70)));
  } else if (p->activation == GELU && slope) {
    EACH {
      vec x = AT(c + at);
      AT(slope + at) = vgelu_slope(x);
      AT(c + at) = vgelu(x);
    }
  } else if (p->activation == GELU) {
    EACH AT(c + at) = vgelu(AT(c + at));
  }
#undef EACH
}

// Rows [first, last) of a panel that is `width` floats wide, at most PANEL.
void multiply_panel(const Product *p, long first, long last, long width);

// Copies the panel of b[k, n] that starts at column `first` to panels + first * k, as [k, width].
void pack_panel(const float *b, long b_k, long b_n, long k, long n, long first, float *panels);
