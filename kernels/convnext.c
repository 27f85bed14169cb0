// A whole ConvNeXt V2 block on one image.
#include "layers.h"

// Global response normalisation is a gain for each channel, so it folds into the next layer's panels.
// sums: [h, 2, wide]. strength: [wide], zeros to work in.
static void fold_response_norm(const float *sums, const float *gamma, const float *panels, float *folded, Shape s,
                               long wide, float *strength) {
  float mean = 1e-6f;
  for (long row = 0; row < s.h; row++)
    for (long k = 0; k < wide; k += LANES) AT(strength + k) += AT(sums + (2 * row + 1) * wide + k);
  for (long k = 0; k < wide; k += LANES) mean += vsum(AT(strength + k) = vsqrt(AT(strength + k))) / wide;
  for (long first = 0; first < s.channels; first += PANEL)
    for (long k = 0; k < wide; k++) {
      float gain = 1 + gamma[k] * strength[k] / mean;
      for (long j = 0; j < MIN(PANEL, s.channels - first); j += LANES, panels += LANES, folded += LANES)
        AT(folded) = AT(panels) * gain;
    }
}

// hidden is room to work in.
int wam_convnext_block(const float *x /* [h, w, channels] */, const float *taps /* [7, 7, channels] */,
                       const float *conv_bias /* [channels] */, const float *first /* [wide, channels] */,
                       const float *first_bias /* [wide] */, const float *gamma /* [wide] */,
                       const float *second /* [channels, wide] */, const float *second_bias /* [channels] */,
                       float *hidden /* [h, w, wide] */, float *y /* [h, w, channels] */, long h, long w, long channels,
                       long wide, double epsilon, long threads) {
  Shape s = {h, w, channels};
  ZEROED(float, sums, h * 2 * wide);
  ZEROED(float, strength, wide);
  SCRATCH(float, folded, channels * wide);
  SCRATCH(float, lines, threads * w * channels);
  const Linear expand = {first, first_bias, wide, channels}, contract = {folded, second_bias, channels, wide};
#pragma omp parallel num_threads(threads)
  {
    float *line = lines + omp_get_thread_num() * w * channels;
#pragma omp for schedule(static)
    for (long row = 0; row < h; row++) {
      depthwise_row(x, taps, conv_bias, line, s, row, 7, 0);
      normalise_rows(line, 0, 0, line, 0, w, channels, epsilon);
      apply_linear(&expand, line, 0, hidden + row * w * wide, w, GELU);
      add_channel_sums(hidden + row * w * wide, sums + row * 2 * wide, w, wide);
    }
#pragma omp single
    fold_response_norm(sums, gamma, second, folded, s, wide, strength);
#pragma omp for schedule(static) nowait
    for (long row = 0; row < h; row++)
      apply_linear(&contract, hidden + row * w * wide, x + row * w * channels, y + row * w * channels, w, IDENTITY);
  }
  return DONE;
}
