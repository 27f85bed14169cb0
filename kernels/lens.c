// OpenCV's rational lens model, with the coefficients k1, k2, p1, p2, k3, k4, k5 and k6, and its inverse.
#include <math.h>

#define NEWTON_STEPS 30

// slope: the derivatives of x by x, of either by the other, and of y by y.
static inline void distort(const double *k, double x, double y, double *out, double *slope) {
  double r2 = x * x + y * y, below = 1 / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])));
  double gain = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) * below;
  double by_r2 = (k[0] + r2 * (2 * k[1] + r2 * 3 * k[4]) - gain * (k[5] + r2 * (2 * k[6] + r2 * 3 * k[7]))) * below;
  out[0] = x * gain + 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x);
  out[1] = y * gain + k[2] * (r2 + 2 * y * y) + 2 * k[3] * x * y;
  slope[0] = gain + 2 * x * x * by_r2 + 2 * k[2] * y + 6 * k[3] * x;
  slope[1] = 2 * x * y * by_r2 + 2 * k[2] * x + 2 * k[3] * y;
  slope[2] = gain + 2 * y * y * by_r2 + 6 * k[2] * y + 2 * k[3] * x;
}

// rays and out: [count, 2].
void wam_distort(const double *coefficients, const double *rays, double *out, long count) {
  double slope[3];
  for (long i = 0; i < count; i++) distort(coefficients, rays[2 * i], rays[2 * i + 1], out + 2 * i, slope);
}

// Newton's method. A point that it does not reach within `tolerance`, or only past a fold of the model, is NaN.
void wam_undistort(const double *coefficients, const double *distorted, double *rays, long count, double tolerance) {
  for (long i = 0; i < count; i++) {
    double x = distorted[2 * i], y = distorted[2 * i + 1], here[2], slope[3], error = INFINITY, determinant = 0;
    for (int step = 0; step < NEWTON_STEPS && error > 1e-9; step++) {
      distort(coefficients, x, y, here, slope);
      double ex = distorted[2 * i] - here[0], ey = distorted[2 * i + 1] - here[1];
      error = fabs(ex) + fabs(ey), determinant = slope[0] * slope[2] - slope[1] * slope[1];
      x += (slope[2] * ex - slope[1] * ey) / determinant, y += (slope[0] * ey - slope[1] * ex) / determinant;
    }
    int found = error < tolerance && determinant > 0 && slope[0] > 0;
    rays[2 * i] = found ? x : NAN, rays[2 * i + 1] = found ? y : NAN;
  }
}
