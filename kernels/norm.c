// Normalisation of [rows, channels] data; channels are a multiple of 16.
#include "layers.h"

// Takes up to LANES rows, so that their sums across lanes, roots and divisions are each done once.
INLINE void normalise_group(const float *x, const float *weight, const float *bias, float *y, float *moments, long rows,
                            float epsilon, const long channels) {
  vec parts[LANES] = {0}, mean = splat(0);
  if (bias || !weight) {
    for (long i = 0; i < rows; i++)
      for (long c = 0; c < channels; c += LANES) parts[i] += AT(x + i * channels + c);
    mean = vsums(parts) * (1.f / channels);
  }
  for (long i = 0; i < rows; i++) {
    parts[i] = splat(0);
    for (long c = 0; c < channels; c += LANES) {
      vec centred = AT(x + i * channels + c) - mean[i];
      parts[i] += centred * centred;
    }
  }
  vec scale = 1 / vsqrt(vsums(parts) * (1.f / channels) + epsilon);
  for (long i = 0; i < rows; i++) {
    for (long c = 0; c < channels; c += LANES) {
      vec value = (AT(x + i * channels + c) - mean[i]) * scale[i];
      if (weight) value *= AT(weight + c);
      if (bias) value += AT(bias + c);
      AT(y + i * channels + c) = value;
    }
    if (moments) moments[2 * i] = mean[i], moments[2 * i + 1] = scale[i];
  }
}

void normalise_rows(const float *x, const float *weight, const float *bias, float *y, float *moments, long rows,
                    long channels, float epsilon) {
  for (long row = 0; row < rows; row += LANES) {
    float *kept = moments ? moments + 2 * row : 0;
    long at = row * channels, count = MIN(LANES, rows - row);
    if (channels == 32 && count == LANES)  // short rows gain from unrolling
      normalise_group(x + at, weight, bias, y + at, kept, LANES, epsilon, 32);
    else if (channels == 64 && count == LANES)
      normalise_group(x + at, weight, bias, y + at, kept, LANES, epsilon, 64);
    else
      normalise_group(x + at, weight, bias, y + at, kept, count, epsilon, channels);
  }
}

void wam_norm(const float *x /* [rows, channels] */, const float *weight /* [channels] or null */,
              const float *bias /* [channels] or null */, float *y /* [rows, channels] */,
              float *moments /* [rows, 2] or null */, long rows, long channels, double epsilon, long threads) {
#pragma omp parallel for num_threads(threads)
  for (long row = 0; row < rows; row += 32)
    normalise_rows(x + row * channels, weight, bias, y + row * channels, moments ? moments + 2 * row : 0,
                   MIN(32, rows - row), channels, epsilon);
}

// Adds to parameter_gradients: [2, channels], the weight's and the bias's.
void wam_norm_backward(const float *x /* [rows, channels] */, const float *weight /* [channels] */,
                       const float *moments /* [rows, 2] */, const float *gradient /* [rows, channels] */,
                       float *x_gradient /* [rows, channels] */, float *parameter_gradients /* [2, channels] */,
                       long rows, long channels, long centred) {
  for (long row = 0; row < rows; row++, x += channels, gradient += channels, x_gradient += channels) {
    float mean = moments[2 * row], scale = moments[2 * row + 1];
    vec sum = splat(0), along = splat(0);
    for (long c = 0; c < channels; c += LANES) {
      vec normed = (AT(x + c) - mean) * scale, g = AT(gradient + c);
      AT(parameter_gradients + c) += g * normed;
      AT(parameter_gradients + channels + c) += g;
      sum += g * AT(weight + c);
      along += g * AT(weight + c) * normed;
    }
    float offset = centred ? vsum(sum) / channels : 0, slope = vsum(along) / channels * scale;
    for (long c = 0; c < channels; c += LANES)
      AT(x_gradient + c) = (AT(gradient + c) * AT(weight + c) - offset - (AT(x + c) - mean) * slope) * scale;
  }
}

void add_channel_sums(const float *x, float *sums, long rows, long channels) {
  for (long first = 0; first < rows; first += 32)
    for (long c = 0; c < channels; c += LANES) {
      vec sum = splat(0), squares = splat(0);
      for (long row = first; row < MIN(rows, first + 32); row++) {
        vec value = AT(x + row * channels + c);
        sum += value;
        squares += value * value;
      }
      AT(sums + c) += sum;
      AT(sums + channels + c) += squares;
    }
}

int wam_channel_sums(const float *x /* [rows, channels] */, float *sums /* [2, channels] */, long rows, long channels,
                     long threads) {
  ZEROED(float, partial, threads * 2 * channels);
#pragma omp parallel for num_threads(threads)
  for (long row = 0; row < rows; row += 32)
    add_channel_sums(x + row * channels, partial + omp_get_thread_num() * 2 * channels, MIN(32, rows - row), channels);
  for (long i = 0; i < threads * 2 * channels; i++) sums[i % (2 * channels)] += partial[i];
  return DONE;
}
