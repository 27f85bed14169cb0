// The lens models of lens.h for many points.
#include "lens.h"

_Static_assert(sizeof(Lens) == 26 * sizeof(double), "the prototypes give this size");

void wam_project(const double *lens /* [26] */, const double *rays /* [count, 2] */, double *pixels /* [count, 2] */,
                 long count) {
  for (long i = 0; i < count; i++) project((const Lens *)lens, rays + 2 * i, pixels + 2 * i);
}

void wam_unproject(const double *lens /* [26] */, const double *pixels /* [count, 2] */, double *rays /* [count, 2] */,
                   long count) {
  for (long i = 0; i < count; i++) unproject((const Lens *)lens, pixels + 2 * i, rays + 2 * i);
}

// The inverse of estimator/lens_error.py's `as_seen`. `each` is 1 if every ray has its own error, and 0 if they share one.
void wam_correct_rays(const double *seen /* [count, 2] */, const double *errors /* [count if each else 1, 2] */,
                      double *rays /* [count, 2] */, long count, long each) {
  for (long i = 0; i < count; i++) {
    const double x = seen[2 * i], y = seen[2 * i + 1], *error = errors + (each ? 2 * i : 0);
    double gain = 1;
    for (int round = 0; round < 2; round++) gain = 1 + error[0] + error[1] * (x * x + y * y) / (gain * gain + x * x + y * y);
    rays[2 * i] = x / gain, rays[2 * i + 1] = y / gain;
  }
}
