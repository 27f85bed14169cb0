// Rays to pixels and back, for OpenCV's rational, thin prism, tilted and fisheye models.
#pragma once
#include <math.h>

#define NEWTON_STEPS 30
#define AIMING_STEPS 8
#define MOST_ERROR_PX 0.05
#define WIDEST_RAD 1.3962634015954636  // 80°
#define WIDEST_RAY 5.671281819617707

enum { PINHOLE, RATIONAL, PRISM, FISHEYE };

// As geometry/camera.py packs it.
typedef struct {
  double fx, fy, cx, cy, model, k[12], tilt[9];
} Lens;

// slope: the derivatives of x by x, of either by the other, and of y by y.
static inline void rational(const double *k, double x, double y, double *out, double *slope) {
  double r2 = x * x + y * y, below = 1 / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])));
  double gain = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) * below;
  double by_r2 = (k[0] + r2 * (2 * k[1] + r2 * 3 * k[4]) - gain * (k[5] + r2 * (2 * k[6] + r2 * 3 * k[7]))) * below;
  out[0] = x * gain + 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x);
  out[1] = y * gain + k[2] * (r2 + 2 * y * y) + 2 * k[3] * x * y;
  slope[0] = gain + 2 * x * x * by_r2 + 2 * k[2] * y + 6 * k[3] * x;
  slope[1] = 2 * x * y * by_r2 + 2 * k[2] * x + 2 * k[3] * y;
  slope[2] = gain + 2 * y * y * by_r2 + 6 * k[2] * y + 2 * k[3] * x;
}

static inline double fisheye(const double *k, double angle, double *slope) {
  double a2 = angle * angle;
  *slope = 1 + a2 * (3 * k[0] + a2 * (5 * k[1] + a2 * (7 * k[2] + a2 * 9 * k[3])));
  return angle * (1 + a2 * (k[0] + a2 * (k[1] + a2 * (k[2] + a2 * k[3]))));
}

static inline void distort(const Lens *lens, double x, double y, double *out) {
  const double *k = lens->k, *m = lens->tilt;
  double r2 = x * x + y * y, slope[3];
  if (lens->model == PINHOLE) {
    out[0] = x, out[1] = y;
  } else if (lens->model == FISHEYE) {
    double r = sqrt(r2), gain = r < 1e-8 ? 1 : fisheye(k, atan(r), slope) / r;
    out[0] = x * gain, out[1] = y * gain;
  } else {
    rational(k, x, y, out, slope);
    if (lens->model != PRISM) return;
    x = out[0] + r2 * (k[8] + r2 * k[9]), y = out[1] + r2 * (k[10] + r2 * k[11]);
    for (int i = 0; i < 2; i++) out[i] = (m[3 * i] * x + m[3 * i + 1] * y + m[3 * i + 2]) / (m[6] * x + m[7] * y + m[8]);
  }
}

// Newton's method. Gives 0 for a point that it does not reach, or only past a fold of the model.
static inline int undo_rational(const double *k, const double *target, double tolerance, double *ray) {
  double x = target[0], y = target[1], here[2], slope[3] = {0}, error = INFINITY, determinant = 0;
  // A step squares the error, so one from this near ends below any rounding that matters.
  for (int step = 0; step < NEWTON_STEPS && error > 1e-6; step++) {
    rational(k, x, y, here, slope);
    double ex = target[0] - here[0], ey = target[1] - here[1];
    error = fabs(ex) + fabs(ey), determinant = slope[0] * slope[2] - slope[1] * slope[1];
    x += (slope[2] * ex - slope[1] * ey) / determinant, y += (slope[0] * ey - slope[1] * ex) / determinant;
  }
  ray[0] = x, ray[1] = y;
  return error < fmax(tolerance, 1e-6) && determinant > 0 && slope[0] > 0;
}

// These terms are small, so aiming off by their effect converges.
static inline int undo_prism(const Lens *lens, const double *target, double tolerance, double *ray) {
  double aim[2] = {target[0], target[1]}, here[2];
  for (int step = 0; step <= AIMING_STEPS; step++) {
    if (!undo_rational(lens->k, aim, tolerance, ray)) return 0;
    distort(lens, ray[0], ray[1], here);
    aim[0] += target[0] - here[0], aim[1] += target[1] - here[1];
  }
  return fabs(target[0] - here[0]) < tolerance && fabs(target[1] - here[1]) < tolerance;
}

static inline int undo_fisheye(const double *k, const double *target, double tolerance, double *ray) {
  double wanted = hypot(target[0], target[1]), angle = fmin(wanted, WIDEST_RAD), error = INFINITY, slope = 0;
  for (int step = 0; step < NEWTON_STEPS && fabs(error) > 1e-9; step++)
    error = wanted - fisheye(k, angle, &slope), angle += error / slope;
  double gain = wanted < 1e-8 ? 1 : tan(angle) / wanted;
  ray[0] = target[0] * gain, ray[1] = target[1] * gain;
  return fabs(error) < tolerance && slope > 0 && angle >= 0 && angle <= WIDEST_RAD;
}

static inline void project(const Lens *lens, const double *ray, double *pixel) {
  distort(lens, ray[0], ray[1], pixel);
  pixel[0] = pixel[0] * lens->fx + lens->cx, pixel[1] = pixel[1] * lens->fy + lens->cy;
}

// NaN where the model has no ray for the pixel.
static inline void unproject(const Lens *lens, const double *pixel, double *ray) {
  double target[2] = {(pixel[0] - lens->cx) / lens->fx, (pixel[1] - lens->cy) / lens->fy};
  double tolerance = MOST_ERROR_PX / lens->fx;
  ray[0] = target[0], ray[1] = target[1];
  if (lens->model == PINHOLE) return;
  int found = lens->model == FISHEYE ? undo_fisheye(lens->k, target, tolerance, ray)
              : lens->model == PRISM ? undo_prism(lens, target, tolerance, ray)
                                     : undo_rational(lens->k, target, tolerance, ray);
  if (!found || ray[0] * ray[0] + ray[1] * ray[1] > WIDEST_RAY * WIDEST_RAY) ray[0] = ray[1] = NAN;
}
