// A step of tracking/velocity.py's Kalman filter.
#include "motion.h"

// A measurement of 6 numbers. covariance: [size, size], updated in place. jacobian: [6, size]. noise: [6, 6].
// out: the state's change [size], the innovation's information [6, 6], and its squared Mahalanobis length.
static void update(double *covariance, const double *jacobian, const double *error, const double *noise, double *out,
                   long size) {
  double shared[6 * size], gain[6 * size], *information = out + size, slope[6];
  multiply(jacobian, covariance, shared, 6, size, size);
  multiply_transposed(shared, jacobian, information, 6, size, 6);
  for (int k = 0; k < 36; k++) information[k] += noise[k];
  invert_positive(information, 6, 6);
  multiply(information, shared, gain, 6, 6, size);
  multiply(error, gain, out, 1, 6, size), multiply(information, error, slope, 6, 6, 1);
  multiply(error, slope, out + size + 36, 1, 6, 1);
  for (long i = 0; i < size; i++)
    for (long j = 0; j <= i; j++) {
      double sum = covariance[size * i + j] + covariance[size * j + i];
      for (int k = 0; k < 6; k++) sum -= gain[size * k + i] * shared[size * k + j] + gain[size * k + j] * shared[size * k + i];
      covariance[size * i + j] = covariance[size * j + i] = sum / 2;
    }
}

// state: [3, 6], a pose's error, a twist and its rate, with its covariance [18, 18]; both are updated.
// model: [2, 3, 3], one axis's transition and its noise for a unit density of jerk. jerk: [2], in turning and travel.
// measured: [6], the motion, with its noise [6, 6]. slope: [2, 3], the likelihood's by the turn and by the travel,
// each scaled to an expected square of one.
void wam_filter_velocity(double *state /* [3, 6] */, double *covariance /* [18, 18] */,
                         const double *model /* [2, 3, 3] */, const double *jerk /* [2] */,
                         const double *measured /* [6] */, const double *noise /* [6, 6] */, double *slope /* [2, 3] */) {
  double step[18 * 18] = {0}, half[18 * 18], moved[18], jacobian[6 * 18] = {0}, innovation[6], out[18 + 37];
  for (int k = 0; k < 9; k++)
    for (int axis = 0; axis < 6; axis++) step[18 * (k / 3 * 6 + axis) + k % 3 * 6 + axis] = model[k];
  multiply(step, state, moved, 18, 18, 1);
  multiply(step, covariance, half, 18, 18, 18), multiply_transposed(half, step, covariance, 18, 18, 18);
  for (int axis = 0; axis < 6; axis++) {
    for (int k = 0; k < 9; k++) covariance[18 * (k / 3 * 6 + axis) + k % 3 * 6 + axis] += model[9 + k] * jerk[axis / 3];
    jacobian[19 * axis] = 1, innovation[axis] = measured[axis] - moved[axis];
  }
  update(covariance, jacobian, innovation, noise, out, 18);
  for (int k = 0; k < 18; k++) state[k] = moved[k] + out[k] - (k < 6 ? measured[k] : 0);
  multiply(out + 18, innovation, slope, 6, 6, 1);
  for (int k = 0; k < 6; k++) {
    const double *diagonal = out + 18 + 21 * (k / 3);
    slope[k] /= sqrt(diagonal[0] + diagonal[7] + diagonal[14]);
  }
}
