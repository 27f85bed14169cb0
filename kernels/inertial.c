// An IMU's readings, from samples to a filter's step. The Python callers say what the quantities are.
#include <stdlib.h>

#include "motion.h"

enum { LOG_UNITS = 6, VELOCITY = 7, DOWN = 10, BIAS = 13, SIZE = 22, ERRORS = SIZE + 9 };  // as in fusion/state.py

// times: [count], rising. values: [count, width]. For each of `at` [wanted], rising too, a row of out [wanted, width],
// and the length of the gap in the samples that it lies in.
void wam_interpolate(const double *times, const double *values, const double *at, double *out, double *gaps,
                     long count, long width, long wanted) {
  for (long i = 0, next = 0; i < wanted; i++) {
    while (next < count && times[next] < at[i]) next++;
    long before = next ? next - 1 : 0, after = next < count ? next : count - 1;
    double span = times[after] - times[before], since = at[i] - times[before], share = span > 0 ? since / span : 0;
    gaps[i] = span > 0 ? span : 2 * fabs(since);
    for (long k = 0; k < width; k++)
      out[width * i + k] = values[width * before + k] + share * (values[width * after + k] - values[width * before + k]);
  }
}

static void rotation_of(const double *rate, double seconds, double *rotation) {
  double motion[16];
  from_vector((double[]){rate[0] * seconds, rate[1] * seconds, rate[2] * seconds, 0, 0, 0}, motion);
  for (int k = 0; k < 9; k++) rotation[k] = motion[k / 3 * 4 + k % 3];
}

// out [3, columns] = the cross product of `vector` with each column of m.
static void crossed(const double *vector, const double *m, double *out, int columns) {
  double x = vector[0], y = vector[1], z = vector[2];
  multiply((double[]){0, -z, y, z, 0, -x, -y, x, 0}, m, out, 3, 3, columns);
}

// Writes a 3x3 block times a factor into a matrix whose rows are `stride` apart.
static void put(double *corner, int stride, const double *block, double factor) {
  for (int k = 0; k < 9; k++) corner[k / 3 * stride + k % 3] = block[k] * factor;
}

// seconds: [count], readings: [count, 6] and variances: [count, 2] are the pieces. bias: [6].
// out: the rotation [3, 3], the velocity and position [2, 3], by_bias [9, 6] and the covariance [9, 9].
void wam_preintegrate(const double *seconds, const double *readings, const double *variances, const double *bias,
                      double *out, long count) {
  double *rotation = out, *total = out + 9, *by_bias = out + 15, *covariance = out + 69;
  struct { double middle[9], gained[6], left; } *pieces = malloc(count * sizeof *pieces);
  double left = 0, later[6], back[9];
  memset(out, 0, 150 * sizeof(double)), rotation[0] = rotation[4] = rotation[8] = 1;
  for (long i = 0; i < count; i++) left += seconds[i];
  for (long i = 0; i < count; left -= seconds[i++]) {
    double own[6], half[9], *gained = pieces[i].gained;
    for (int k = 0; k < 6; k++) own[k] = readings[6 * i + k] - bias[k];
    rotation_of(own, seconds[i] / 2, half);
    multiply(rotation, half, pieces[i].middle, 3, 3, 3), multiply(pieces[i].middle, half, rotation, 3, 3, 3);
    multiply(pieces[i].middle, own + 3, gained, 3, 3, 1), pieces[i].left = left - seconds[i] / 2;
    for (int k = 0; k < 3; k++) gained[k] *= seconds[i], gained[3 + k] = gained[k] * pieces[i].left;
    for (int k = 0; k < 6; k++) total[k] += gained[k];
  }
  memcpy(later, total, sizeof later);
  for (int k = 0; k < 9; k++) back[k] = rotation[k % 3 * 3 + k / 3];
  for (long i = 0; i < count; i++) {
    double effects[9][6] = {{0}}, block[9], *middle = pieces[i].middle;  // of a unit impulse in this piece
    for (int k = 0; k < 6; k++) later[k] -= pieces[i].gained[k] / 2;
    multiply(back, middle, block, 3, 3, 3), put(effects[0], 6, block, 1);
    for (int n = 0; n < 2; n++) {
      crossed(later + 3 * n, middle, block, 3), put(effects[3 + 3 * n], 6, block, -1);
      put(effects[3 + 3 * n] + 3, 6, middle, n ? pieces[i].left : 1);
    }
    for (int k = 0; k < 6; k++) later[k] -= pieces[i].gained[k] / 2;
    for (int a = 0; a < 9; a++)
      for (int k = 0; k < 6; k++) {
        by_bias[6 * a + k] -= effects[a][k] * seconds[i];
        for (int b = 0; b < 9; b++) covariance[9 * a + b] += effects[a][k] * effects[b][k] * (variances[2 * i + k / 3] * seconds[i]);
      }
  }
  free(pieces);
}

// The covariance [SIZE + 6, SIZE + 6] of a state after a step, and of that step in metres.
// before: [SIZE, SIZE]. values: [SIZE], after the step. step: [4, 4], in the map's units. by_bias: [9, 6] and
// noise: [9, 9] are the preintegration's. lever: [3]. added: [12], variances for the pose and then the biases.
void wam_propagate_covariance(const double *before, const double *values, const double *step, const double *by_bias,
                              const double *noise, const double *lever, const double *added, double *after,
                              double seconds, double units, double noise_gain) {
  // The Jacobian of the new state and the motion, by the old state and the preintegration's errors.
  double errors[9][ERRORS] = {{0}}, jacobian[SIZE + 6][ERRORS] = {{0}}, part[3][ERRORS], back[9], block[9], way[3];
  for (int k = 0; k < 9; k++) {
    memcpy(errors[k] + BIAS, by_bias + 6 * k, 6 * sizeof(double)), errors[k][SIZE + k] = 1;
    back[k] = step[k % 3 * 4 + k / 3];
  }
  for (int k = 0; k < SIZE; k++) jacobian[k][k] = 1;
  memcpy(jacobian[0], errors, sizeof part), memcpy(jacobian[SIZE], errors, sizeof part);
  crossed(lever, *errors, jacobian[SIZE + 3], ERRORS), crossed(values + VELOCITY, *errors, jacobian[VELOCITY], ERRORS);
  crossed(values + DOWN, *errors, jacobian[DOWN], ERRORS);
  for (int n = 1; n < 3; n++) {
    double *rows = jacobian[n == 1 ? VELOCITY : SIZE + 3];
    multiply(back, errors[3 * n], *part, 3, 3, ERRORS);
    for (int k = 0; k < 3 * ERRORS; k++) rows[k] += part[k / ERRORS][k % ERRORS];
    put(rows + VELOCITY, ERRORS, back, n == 1 ? 1 : seconds), put(rows + DOWN, ERRORS, back, n == 1 ? seconds : seconds * seconds / 2);
  }
  put(jacobian[DOWN] + DOWN, ERRORS, back, 1);
  multiply(back, (double[]){step[3], step[7], step[11]}, way, 3, 3, 1), crossed(way, back, block, 3);
  for (int i = 0; i < 3; i++) {
    for (int k = 0; k < ERRORS; k++) jacobian[3 + i][k] = jacobian[SIZE + 3 + i][k] * units;
    jacobian[3 + i][LOG_UNITS] = way[i];
  }
  put(jacobian[0], ERRORS, back, 1), put(jacobian[3], ERRORS, block, -1), put(jacobian[3] + 3, ERRORS, back, 1);

  double prior[ERRORS][ERRORS] = {{0}}, half[SIZE + 6][ERRORS];
  for (int i = 0; i < SIZE; i++) memcpy(prior[i], before + SIZE * i, SIZE * sizeof(double));
  for (int k = 0; k < 81; k++) {
    double *own = &prior[SIZE + k / 9][SIZE + k % 9];
    *own = noise[k] * noise_gain;
    // Biases walk on the way too, which tells over long steps. Their mean has a third of the variance.
    for (int n = 0; n < 6; n++) *own += by_bias[k / 9 * 6 + n] * by_bias[k % 9 * 6 + n] * added[6 + n] / 3;
  }
  multiply(*jacobian, *prior, *half, SIZE + 6, ERRORS, ERRORS);
  multiply_transposed(*half, *jacobian, after, SIZE + 6, ERRORS, SIZE + 6);
  for (int k = 0; k < 12; k++) after[(k < 6 ? k : BIAS + k - 6) * (SIZE + 7)] += added[k];
}
