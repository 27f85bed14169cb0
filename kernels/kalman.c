// Kalman's update, and a step of tracking/velocity.py's filter.
#include "motion.h"

#define MOST_ROWS 9

// A measurement with that noise, or without one, of unit noise. Adds to `change`, updates the covariance, and gives the
// innovation's information and its squared Mahalanobis length.
static double update(double *change, double *covariance, const double *jacobian, const double *innovation,
                     const double *noise, double *information, long size, long rows) {
  double shared[rows * size], gain[rows * size], slope[MOST_ROWS], misfit;
  multiply(jacobian, covariance, shared, rows, size, size);
  multiply_transposed(shared, jacobian, information, rows, size, rows);
  for (int k = 0; k < rows * rows; k++) information[k] += noise ? noise[k] : k % (rows + 1) == 0;
  invert_positive(information, rows, rows);
  multiply(information, shared, gain, rows, rows, size);
  multiply(information, innovation, slope, rows, rows, 1), multiply(innovation, slope, &misfit, 1, rows, 1);
  for (long k = 0; k < rows; k++)
    for (long i = 0; i < size; i++) {
      change[i] += innovation[k] * gain[size * k + i];
      for (long j = 0; j < size; j++) covariance[size * i + j] -= gain[size * k + i] * shared[size * k + j];
    }
  for (long i = 0; i < size; i++)
    for (long j = 0; j < i; j++)
      covariance[size * i + j] = covariance[size * j + i] = (covariance[size * i + j] + covariance[size * j + i]) / 2;
  return misfit;
}

// Takes in whitened rows, whose errors are those before `change`. There are nine at most, of up to 64 unknowns.
void wam_kalman_update(double *change /* [size] */, double *covariance /* [size, size] */,
                       const double *jacobian /* [rows, size] */, const double *errors /* [rows] */,
                       double *misfit /* [1 if rows <= 9 and size <= 64 else -1] */, long size, long rows) {
  double innovation[MOST_ROWS], information[MOST_ROWS * MOST_ROWS];
  multiply(jacobian, change, innovation, rows, size, 1);
  for (long k = 0; k < rows; k++) innovation[k] = -innovation[k] - errors[k];
  *misfit = update(change, covariance, jacobian, innovation, 0, information, size, rows);
}

// state: [3, 6], a pose's error, a twist and its rate, with its covariance [18, 18]; both are updated.
// model: [2, 3, 3], one axis's transition and its noise for a unit density of jerk. jerk: [2], in turning and travel.
// measured: [6], the motion, with its noise [6, 6]. slope: [2, 3], the likelihood's by the turn and by the travel,
// each scaled to an expected square of one.
void wam_filter_velocity(double *state /* [3, 6] */, double *covariance /* [18, 18] */,
                         const double *model /* [2, 3, 3] */, const double *jerk /* [2] */,
                         const double *measured /* [6] */, const double *noise /* [6, 6] */, double *slope /* [2, 3] */) {
  double step[18 * 18] = {0}, half[18 * 18], moved[18], jacobian[6 * 18] = {0}, innovation[6], out[18 + 36] = {0};
  for (int k = 0; k < 9; k++)
    for (int axis = 0; axis < 6; axis++) step[18 * (k / 3 * 6 + axis) + k % 3 * 6 + axis] = model[k];
  multiply(step, state, moved, 18, 18, 1);
  multiply(step, covariance, half, 18, 18, 18), multiply_transposed(half, step, covariance, 18, 18, 18);
  for (int axis = 0; axis < 6; axis++) {
    for (int k = 0; k < 9; k++) covariance[18 * (k / 3 * 6 + axis) + k % 3 * 6 + axis] += model[9 + k] * jerk[axis / 3];
    jacobian[19 * axis] = 1, innovation[axis] = measured[axis] - moved[axis];
  }
  update(out, covariance, jacobian, innovation, noise, out + 18, 18, 6);
  for (int k = 0; k < 18; k++) state[k] = moved[k] + out[k] - (k < 6 ? measured[k] : 0);
  multiply(out + 18, innovation, slope, 6, 6, 1);
  for (int k = 0; k < 6; k++) {
    const double *diagonal = out + 18 + 21 * (k / 3);
    slope[k] /= sqrt(diagonal[0] + diagonal[7] + diagonal[14]);
  }
}

// The inverse of Cholesky's lower factor. Where the matrix is not positive definite, its last entry is not finite.
void wam_whiten(const double *covariance /* [size, size] */,
                double *whitening /* [size * size if 0 < size <= 64 else -1] */, long size) {
  double lower[size * size];
  for (long i = 0; i < size; i++) {
    for (long j = 0; j <= i; j++) {
      double sum = covariance[size * i + j];
      for (long k = 0; k < j; k++) sum -= lower[size * i + k] * lower[size * j + k];
      lower[size * i + j] = i == j ? sqrt(sum) : sum / lower[size * j + j];
    }
    for (long j = 0; j < size; j++) {
      double sum = i == j;
      for (long k = j; k < i; k++) sum -= lower[size * i + k] * whitening[size * k + j];
      whitening[size * i + j] = j <= i ? sum / lower[size * i + i] : 0;
    }
  }
}
