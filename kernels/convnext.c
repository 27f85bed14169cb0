// A whole ConvNeXt V2 block on one image.
#include "layers.h"

// Global response normalisation is a gain and an offset for each channel, so it folds into the next layer.
// sums: [h, 2, wide].
static Linear fold_response_norm(const float *sums, const float *gamma, const float *beta, const float *weight,
                                 const float *bias, float *folded_bias, Shape s, long wide) {
  float *strength = zeros(wide), *folded = floats(s.channels * wide), mean = 1e-6f;
  for (long row = 0; row < s.h; row++)
    for (long k = 0; k < wide; k += LANES) AT(strength + k) += AT(sums + (2 * row + 1) * wide + k);
  for (long k = 0; k < wide; k += LANES) mean += vsum(AT(strength + k) = vsqrt(AT(strength + k))) / wide;
  for (long c = 0; c < s.channels; c++) {
    vec offset = splat(0);
    for (long k = 0; k < wide; k += LANES) {
      offset += AT(weight + c * wide + k) * AT(beta + k);
      AT(folded + c * wide + k) = AT(weight + c * wide + k) * (1 + AT(gamma + k) * AT(strength + k) * (1 / mean));
    }
    folded_bias[c] = bias[c] + vsum(offset);
  }
  Linear layer = pack_linear(folded, folded_bias, s.channels, wide);
  free(strength), free(folded);
  return layer;
}

// x, y: [h, w, channels]. The parameters are the block's, in their order of definition.
void wam_convnext_block(const float *x, const float *conv, const float *conv_bias, const float *norm,
                        const float *norm_bias, const float *first, const float *first_bias, const float *gamma,
                        const float *beta, const float *second, const float *second_bias, float *y, long h, long w,
                        long channels, long wide, double epsilon, long threads) {
  Shape s = {h, w, channels};
  float *taps = pack_taps(conv, channels, 7), *hidden = floats(h * w * wide), *sums = zeros(h * 2 * wide);
  float folded_bias[channels];
  Linear expand = pack_linear(first, first_bias, wide, channels), contract;
#pragma omp parallel num_threads(threads)
  {
    float *line = floats(w * channels);
#pragma omp for schedule(static)
    for (long row = 0; row < h; row++) {
      depthwise_row(x, taps, conv_bias, line, s, row, 7, 0);
      normalise_rows(line, norm, norm_bias, line, 0, w, channels, epsilon);
      apply_linear(&expand, line, 0, hidden + row * w * wide, w, GELU);
      add_channel_sums(hidden + row * w * wide, sums + row * 2 * wide, w, wide);
    }
    free(line);
#pragma omp single
    contract = fold_response_norm(sums, gamma, beta, second, second_bias, folded_bias, s, wide);
#pragma omp for schedule(static) nowait
    for (long row = 0; row < h; row++)
      apply_linear(&contract, hidden + row * w * wide, x + row * w * channels, y + row * w * channels, w, IDENTITY);
  }
  free(taps), free(hidden), free(sums), free(expand.panels), free(contract.panels);
}
