// Rigid motions as 4x4 matrices, with the conventions of geometry/rigid.py, and small dense matrices.
#pragma once
#include <math.h>
#include <string.h>

#define NEAREST_Z 1e-3

// out [rows, columns] = a [rows, inner] * b [inner, columns]. It must be neither of them.
static inline void multiply(const double *a, const double *b, double *out, int rows, int inner, int columns) {
  memset(out, 0, rows * columns * sizeof(double));
  for (int i = 0; i < rows; i++)
    for (int k = 0; k < inner; k++)
      for (int j = 0; j < columns; j++) out[columns * i + j] += a[inner * i + k] * b[columns * k + j];
}

// The same with the transpose of b [columns, inner].
static inline void multiply_transposed(const double *a, const double *b, double *out, int rows, int inner, int columns) {
  double turned[inner * columns];
  for (int k = 0; k < inner * columns; k++) turned[k] = b[k % columns * inner + k / columns];
  multiply(a, turned, out, rows, inner, columns);
}

// a_from_b [4, 4] of two poses in one frame.
static inline void relative_pose(const double *a, const double *b, double *out) {
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 4; j++) {
      out[4 * i + j] = 0;
      for (int k = 0; k < 3; k++) out[4 * i + j] += a[4 * k + i] * (b[4 * k + j] - (j == 3 ? a[4 * k + 3] : 0));
    }
  out[12] = out[13] = out[14] = 0, out[15] = 1;
}

static inline void from_vector(const double *step, double *motion) {
  double x = step[0], y = step[1], z = step[2], angle = sqrt(x * x + y * y + z * z) + 1e-30;
  double a = sin(angle) / angle, half = sin(angle / 2) / angle, b = 2 * half * half, c = cos(angle);
  double made[16] = {c + b * x * x,     b * x * y - a * z, b * x * z + a * y, step[3],
                     b * x * y + a * z, c + b * y * y,     b * y * z - a * x, step[4],
                     b * x * z - a * y, b * y * z + a * x, c + b * z * z,     step[5], 0, 0, 0, 1};
  memcpy(motion, made, sizeof made);
}

// The point at an inverse depth along a ray, moved by `motion`, times that inverse depth.
static inline void move_point(const double *motion, const double *ray, double inverse_depth, double *point) {
  for (int k = 0; k < 3; k++)
    point[k] = motion[4 * k] * ray[0] + motion[4 * k + 1] * ray[1] + motion[4 * k + 2] + motion[4 * k + 3] * inverse_depth;
}

// As geometry/reprojection.py: that point's ray and inverse depth, and their derivatives by the first inverse depth.
// Gives whether it is in front of the camera.
static inline int reproject(const double *motion, const double *ray, double inverse_depth, double *seen, double *by_depth) {
  double point[3];
  move_point(motion, ray, inverse_depth, point);
  double per_z = 1 / (point[2] > NEAREST_Z ? point[2] : NEAREST_Z);
  for (int k = 0; k < 3; k++) {
    seen[k] = (k < 2 ? point[k] : inverse_depth) * per_z;
    by_depth[k] = ((k < 2 ? motion[4 * k + 3] : 1) - seen[k] * motion[11]) * per_z;
  }
  return point[2] > NEAREST_Z;
}

// Gauss-Jordan in place, which needs no pivots for a positive definite matrix. Its rows are `stride` apart.
static inline void invert_positive(double *m, int size, int stride) {
  for (int p = 0; p < size; p++) {
    double *own = m + stride * p, scale = 1 / own[p];
    own[p] = 1;
    for (int j = 0; j < size; j++) own[j] *= scale;
    for (int i = 0; i < size; i++) {
      if (i == p) continue;
      double *row = m + stride * i, factor = row[p];
      row[p] = 0;
      for (int j = 0; j < size; j++) row[j] -= factor * own[j];
    }
  }
}
