// A whole ConvNeXt V2 block on one image.
#include "layers.h"

// Global response normalisation is a gain for each channel, so it folds into the next layer's panels.
// sums: [h, 2, wide].
static void fold_response_norm(const float *sums, const float *gamma, const float *panels, float *folded, Shape s,
                               long wide) {
  float *strength = zeros(wide), mean = 1e-6f;
  for (long row = 0; row < s.h; row++)
    for (long k = 0; k < wide; k += LANES) AT(strength + k) += AT(sums + (2 * row + 1) * wide + k);
  for (long k = 0; k < wide; k += LANES) mean += vsum(AT(strength + k) = vsqrt(AT(strength + k))) / wide;
  for (long first = 0; first < s.channels; first += PANEL)
    for (long k = 0; k < wide; k++) {
      float gain = 1 + gamma[k] * strength[k] / mean;
      for (long j = 0; j < MIN(PANEL, s.channels - first); j += LANES, panels += LANES, folded += LANES)
        AT(folded) = AT(panels) * gain;
    }
  free(strength);
}

// x, y: [h, w, channels]; hidden: room for [h, w, wide].
void wam_convnext_block(const float *x, const float *taps, const float *conv_bias, const float *first,
                        const float *first_bias, const float *gamma, const float *second, const float *second_bias,
                        float *hidden, float *y, long h, long w, long channels, long wide, double epsilon,
                        long threads) {
  Shape s = {h, w, channels};
  float *sums = zeros(h * 2 * wide), *folded = floats(channels * wide);
  const Linear expand = {first, first_bias, wide, channels}, contract = {folded, second_bias, channels, wide};
#pragma omp parallel num_threads(threads)
  {
    float *line = floats(w * channels);
#pragma omp for schedule(static)
    for (long row = 0; row < h; row++) {
      depthwise_row(x, taps, conv_bias, line, s, row, 7, 0);
      normalise_rows(line, 0, 0, line, 0, w, channels, epsilon);
      apply_linear(&expand, line, 0, hidden + row * w * wide, w, GELU);
      add_channel_sums(hidden + row * w * wide, sums + row * 2 * wide, w, wide);
    }
    free(line);
#pragma omp single
    fold_response_norm(sums, gamma, second, folded, s, wide);
#pragma omp for schedule(static) nowait
    for (long row = 0; row < h; row++)
      apply_linear(&contract, hidden + row * w * wide, x + row * w * channels, y + row * w * channels, w, IDENTITY);
  }
  free(sums), free(folded);
}
