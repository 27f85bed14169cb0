// The lens models of lens.h for many points. rays and pixels: [count, 2].
#include "lens.h"

void wam_project(const double *lens, const double *rays, double *pixels, long count) {
  for (long i = 0; i < count; i++) project((const Lens *)lens, rays + 2 * i, pixels + 2 * i);
}

void wam_unproject(const double *lens, const double *pixels, double *rays, long count) {
  for (long i = 0; i < count; i++) unproject((const Lens *)lens, pixels + 2 * i, rays + 2 * i);
}
