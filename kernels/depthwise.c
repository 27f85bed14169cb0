// Depthwise convolutions of size 3 or 7. Data is [images, h, w, channels], zero outside; channels are a
// multiple of 16; weights are [size, size, channels].
#include "layers.h"

#define RUN 8  // output pixels held in registers

INLINE void convolve_run(const float *x, const float *weight, vec bias, float *y, Shape s, long row,
                         long column, long silu, const int size, const int at_edge) {
  const int reach = size / 2;
  vec sum[RUN];
  UNROLL for (int q = 0; q < RUN; q++) sum[q] = bias;
  for (long i = MAX(0, reach - row); i < MIN(size, s.h + reach - row); i++) {
    const float *line = x + ((row + i - reach) * s.w + column - reach) * s.channels;
    vec taps[7];
    UNROLL for (int j = 0; j < size; j++) taps[j] = AT(weight + (i * size + j) * s.channels);
    UNROLL for (int t = 0; t < RUN + size - 1; t++, line += s.channels) {
      if (at_edge && (column + t < reach || column + t - reach >= s.w)) continue;
      vec value = AT(line);
      UNROLL for (int j = 0; j < size; j++)
        if (t - j >= 0 && t - j < RUN) sum[t - j] += taps[j] * value;
    }
  }
  UNROLL for (int q = 0; q < RUN; q++)
    if (!at_edge || column + q < s.w) {
      if (silu) sum[q] *= vsigmoid(sum[q]);
      AT(y + (column + q) * s.channels) = sum[q];
    }
}

INLINE void convolve_row(const float *x, const float *weight, const float *bias, float *y, Shape s, long row,
                         long silu, const int size) {
  for (long column = 0; column < s.w; column += RUN)
    for (long c = 0; c < s.channels; c += LANES) {
      vec start = bias ? AT(bias + c) : splat(0);
      if (column == 0 || column + RUN + size / 2 > s.w)
        convolve_run(x + c, weight + c, start, y + c, s, row, column, silu, size, 1);
      else
        convolve_run(x + c, weight + c, start, y + c, s, row, column, silu, size, 0);
    }
}

void depthwise_row(const float *x, const float *taps, const float *bias, float *y, Shape s, long row, long size,
                   long silu) {
  if (size == 3)
    convolve_row(x, taps, bias, y, s, row, silu, 3);
  else
    convolve_row(x, taps, bias, y, s, row, silu, 7);
}

void wam_depthwise(const float *x /* [images, h, w, channels] */, const float *weight /* [size, size, channels] */,
                   const float *bias /* [channels] or null */, float *y /* [images, h, w, channels] */, long images,
                   long h, long w, long channels, long size, long threads) {
  Shape s = {h, w, channels};
#pragma omp parallel for num_threads(threads)
  for (long line = 0; line < images * h; line++)
    depthwise_row(x + line / h * h * w * channels, weight, bias, y + line * w * channels, s, line % h, size, 0);
}

// Correlates one row of x with one row of the gradient, sliding the gradient through registers.
INLINE void correlate_row(const float *x, const float *gradient, float *taps, Shape s, const int size) {
  const int reach = size / 2;
  vec sum[7] = {0}, window[7] = {0};  // window[j]: the gradient at column t + reach - j
  UNROLL for (int j = 0; j < reach; j++)
    if (reach - 1 - j < s.w) window[j] = AT(gradient + (reach - 1 - j) * s.channels);
  for (long t = 0; t < s.w; t++) {
    UNROLL for (int j = size - 1; j > 0; j--) window[j] = window[j - 1];
    window[0] = t + reach < s.w ? AT(gradient + (t + reach) * s.channels) : splat(0);
    UNROLL for (int j = 0; j < size; j++) sum[j] += window[j] * AT(x + t * s.channels);
  }
  UNROLL for (int j = 0; j < size; j++) AT(taps + j * s.channels) += sum[j];
}

void wam_depthwise_weight_gradient(const float *x /* [images, h, w, channels] */,
                                   const float *gradient /* [images, h, w, channels] */,
                                   float *weight_gradient /* [size, size, channels] */, long images, long h, long w,
                                   long channels, long size, long threads) {
  Shape s = {h, w, channels};
#pragma omp parallel num_threads(threads)
  for (long line = 0; line < images * h; line++)
#pragma omp for schedule(static) collapse(2) nowait
    for (long c = 0; c < channels; c += LANES)
      for (long i = 0; i < size; i++) {
        long shift = i - size / 2;
        if (line % h + shift < 0 || line % h + shift >= h) continue;
        const float *from = x + (line + shift) * w * channels + c, *by = gradient + line * w * channels + c;
        float *taps = weight_gradient + i * size * channels + c;
        if (size == 3)
          correlate_row(from, by, taps, s, 3);
        else
          correlate_row(from, by, taps, s, 7);
      }
}
