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
