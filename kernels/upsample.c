// The fine map's upsampling on one image: separable convolution, pixel shuffle, group normalisation and GELU.
#include "layers.h"

// The part of weight ([outputs, 2, 2, inputs]) that makes the upper or the lower row, in that row's order.
static Linear pack_half(const float *weight, long half, long outputs, long inputs) {
  float *rows = floats(2 * outputs * inputs);
  for (long i = 0; i < 2 * outputs; i++)
    memcpy(rows + i * inputs, weight + (i % outputs * 4 + 2 * half + i / outputs) * inputs, inputs * sizeof(float));
  Linear layer = pack_linear(rows, 0, 2 * outputs, inputs);
  free(rows);
  return layer;
}

// x: [h, w, inputs] -> y: [2h, 2w, outputs].
void wam_upsample(const float *x, const float *depthwise, const float *pointwise, const float *norm,
                  const float *norm_bias, float *y, long h, long w, long inputs, long outputs, long groups,
                  double epsilon, long threads) {
  Shape s = {h, w, inputs};
  Linear halves[2] = {pack_half(pointwise, 0, outputs, inputs), pack_half(pointwise, 1, outputs, inputs)};
  float *taps = pack_taps(depthwise, inputs, 3), *sums = zeros(h * 2 * outputs), scale[outputs], shift[outputs];
  const long band = 4 * w * outputs, members = outputs / groups;
#pragma omp parallel num_threads(threads)
  {
    float *line = floats(w * inputs);
#pragma omp for schedule(static)
    for (long row = 0; row < h; row++) {
      depthwise_row(x, taps, 0, line, s, row, 3, 0);
      for (long half = 0; half < 2; half++)
        apply_linear(halves + half, line, 0, y + row * band + half * band / 2, w, IDENTITY);
      add_channel_sums(y + row * band, sums + row * 2 * outputs, 4 * w, outputs);
    }
    free(line);
#pragma omp single
    for (long first = 0; first < outputs; first += members) {
      double sum = 0, squares = 0, count = 4.0 * h * w * members;
      for (long row = 0; row < h; row++)
        for (long c = first; c < first + members; c++)
          sum += sums[2 * row * outputs + c], squares += sums[(2 * row + 1) * outputs + c];
      double mean = sum / count, deviation = sqrt(MAX(0, squares / count - mean * mean) + epsilon);
      for (long c = first; c < first + members; c++)
        scale[c] = norm[c] / deviation, shift[c] = norm_bias[c] - mean * scale[c];
    }
#pragma omp for schedule(static) nowait
    for (long row = 0; row < h; row++)
      for (float *pixel = y + row * band; pixel < y + (row + 1) * band; pixel += outputs)
        for (long c = 0; c < outputs; c += LANES) AT(pixel + c) = vgelu(AT(pixel + c) * AT(scale + c) + AT(shift + c));
  }
  free(taps), free(sums), free(halves[0].panels), free(halves[1].panels);
}
