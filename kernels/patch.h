// The patch that is aligned between images.
#pragma once
#include "sampling.h"

#define REACH 6
#define SIDE (2 * REACH + 1)
#define PATCH (ROW * SIDE)
#define EACH_SAMPLE for (long k = 0; k < PATCH; k += LANES)

// weight: [PATCH], a Gaussian that sums to one.
INLINE void patch_weights(float *weight) {
  float total = 0;
  for (int k = 0; k < PATCH; k++) {
    int x = k % ROW - REACH - 1, y = k / ROW - REACH;
    total += weight[k] = abs(x) > REACH ? 0 : expf(-(float)(x * x + y * y) / (REACH * REACH));
  }
  EACH_SAMPLE AT(weight + k) /= total;
}

// The variance of the mean residual. Neighbouring residuals are alike: a patch holds about twenty independent ones.
INLINE float residual_noise(float energy, float correlation) { return (2 * energy * (1 - correlation) + 0.1f) * (1.f / 20); }

INLINE int within(Image image, const float *point, float margin) {
  return point[0] >= margin && point[1] >= margin && point[0] <= image.w - 1 - margin &&
         point[1] <= image.h - 1 - margin;
}
