// The fine map's upsampling on one image: separable convolution, pixel shuffle, group normalisation and GELU.
#include "layers.h"

// upper and lower make the two rows that one of x becomes.
int wam_upsample(const float *x /* [h, w, inputs] */, const float *taps /* [3, 3, inputs] */,
                 const float *upper /* [2 * outputs, inputs] */, const float *lower /* [2 * outputs, inputs] */,
                 const float *norm /* [outputs] */, const float *norm_bias /* [outputs] */,
                 float *y /* [2 * h, 2 * w, outputs] */, long h, long w, long inputs, long outputs, long groups,
                 double epsilon, long threads) {
  Shape s = {h, w, inputs};
  const Linear halves[2] = {{upper, 0, 2 * outputs, inputs}, {lower, 0, 2 * outputs, inputs}};
  ZEROED(float, sums, h * 2 * outputs);
  SCRATCH(float, lines, threads * w * inputs);
  float scale[outputs], shift[outputs];
  const long band = 4 * w * outputs, members = outputs / groups;
#pragma omp parallel num_threads(threads)
  {
    float *line = lines + omp_get_thread_num() * w * inputs;
#pragma omp for schedule(static)
    for (long row = 0; row < h; row++) {
      depthwise_row(x, taps, 0, line, s, row, 3, 0);
      for (long half = 0; half < 2; half++)
        apply_linear(halves + half, line, 0, y + row * band + half * band / 2, w, IDENTITY);
      add_channel_sums(y + row * band, sums + row * 2 * outputs, 4 * w, outputs);
    }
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
  return DONE;
}
