// The factors between two nodes of the window. estimator/motion_factors.py says what each measures, and
// estimator/motion_state.py lays out the values. Only the residuals are written down: their Jacobians are central
// differences, which are good to nine digits and take ten microseconds.
#include <stdint.h>

#include "motion.h"

enum { IMU, WHEELS, CAMERA, DRIFT };
enum { ROWS = 9, NODE_DOF = 10, CALIBRATION_DOF = 20, COLUMNS = 2 * NODE_DOF + CALIBRATION_DOF };
enum { NODE = 10 + NODE_DOF, CALIBRATION = 10 + CALIBRATION_DOF, MEASURED = 87 };

#define GRAVITY 9.81
#define NUDGE 1e-6

typedef struct {
  double pose[16], velocity[3], log_units;
} Node;
typedef struct {
  double imu_from_camera[16], time_offset, bias[6], log_force_gain, log_turn_gain, log_travel_gain, wheel_offset;
  double log_rate_gains[3];
} Calibration;
typedef struct {
  double seconds, rotation[9], gained[6], by_bias[9][6], bias[6], rates[2][3], time_offsets[2], log_rate_gains[3];
} Imu;
typedef struct {
  double camera_from_base[16], motion[6], speeding[6], time_offset;
} Wheels;
typedef struct {
  double motion[16], mounts[2][16];
} Camera;

static void to_vector(const double *m, double *out) {
  double axis[3] = {(m[9] - m[6]) / 2, (m[2] - m[8]) / 2, (m[4] - m[1]) / 2};
  double sine = sqrt(axis[0] * axis[0] + axis[1] * axis[1] + axis[2] * axis[2]) + 1e-30;
  double gain = atan2(sine, (m[0] + m[5] + m[10] - 1) / 2) / sine;
  for (int k = 0; k < 3; k++) out[k] = gain * axis[k], out[3 + k] = m[4 * k + 3];
}

static void moved(const double *pose, const double *step, double *out) {
  double motion[16];
  from_vector(step, motion), multiply(pose, motion, out, 4, 4, 4);
}

// The motion of a frame that is mounted on each node's camera.
static void motion_of(const Node *a, const Node *b, const double *mount_a, const double *mount_b, double *out) {
  double first[16], second[16];
  multiply(a->pose, mount_a, first, 4, 4, 4), multiply(b->pose, mount_b, second, 4, 4, 4);
  relative_pose(first, second, out);
}

// The IMU's pose at one end of its readings. The image was taken later than that by what the time offset has
// changed since they were summed (Li and Mourikis 2014).
static void imu_pose(const Node *node, const Calibration *c, const Imu *m, int end, double *out) {
  static const double identity[16] = {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
  double late = c->time_offset - m->time_offsets[end], mount[16], pose[16], back[6] = {0};
  relative_pose(c->imu_from_camera, identity, mount), multiply(node->pose, mount, pose, 4, 4, 4);
  for (int k = 0; k < 3; k++) back[k] = (c->bias[k] - m->rates[end][k]) * late;
  moved(pose, back, out);
  for (int k = 0; k < 3; k++) out[4 * k + 3] -= node->velocity[k] * late;
}

static void imu_residual(const Node *a, const Node *b, const Calibration *c, const Imu *m, double *r) {
  double first[16], second[16], change[6], mended[9], summed[16] = {[15] = 1}, felt[16], motion[16], error[16];
  imu_pose(a, c, m, 0, first), imu_pose(b, c, m, 1, second), relative_pose(first, second, motion);
  for (int k = 0; k < 6; k++) change[k] = c->bias[k] - m->bias[k];
  // A gyroscope's gain acts as a bias that grows with the rate. That is the nodes' rate, since a larger gain would
  // seem to lessen the noise of the readings' own.
  to_vector(motion, error);
  for (int k = 0; k < 3; k++)
    change[k] += (c->log_rate_gains[k] - m->log_rate_gains[k]) * (error[k] / m->seconds + c->bias[k]);
  multiply(*m->by_bias, change, mended, 9, 6, 1);
  for (int k = 0; k < 9; k++) summed[k / 3 * 4 + k % 3] = m->rotation[k];
  moved(summed, (double[]){mended[0], mended[1], mended[2], 0, 0, 0}, felt);
  relative_pose(felt, motion, error), to_vector(error, r);
  // In the sensor's own units, or a larger gain would seem to lessen its noise.
  double gain = exp(c->log_force_gain), t = m->seconds;
  for (int i = 0; i < 3; i++) {
    r[3 + i] = -m->gained[i] - mended[3 + i];
    r[6 + i] = gain * motion[4 * i + 3] - m->gained[3 + i] - mended[6 + i];
    for (int k = 0; k < 3; k++) {
      double fall = k == 2 ? GRAVITY * t : 0;
      r[3 + i] += gain * first[4 * k + i] * (b->velocity[k] - a->velocity[k] + fall);
      r[6 + i] += gain * first[4 * k + i] * (fall / 2 - a->velocity[k]) * t;
    }
  }
}

static void residual(long kind, const Node *a, const Node *b, const Calibration *c, const void *measured, double *r) {
  double motion[16], error[16];
  memset(r, 0, ROWS * sizeof(double));
  if (kind == IMU) {
    imu_residual(a, b, c, measured, r);
  } else if (kind == WHEELS) {
    const Wheels *m = measured;
    motion_of(a, b, m->camera_from_base, m->camera_from_base, motion), to_vector(motion, r);
    r[2] *= exp(c->log_turn_gain);
    double late = c->wheel_offset - m->time_offset, gain = exp(c->log_travel_gain);
    for (int k = 0; k < 6; k++) r[k] = r[k] * (k < 3 ? 1 : gain) - m->motion[k] - m->speeding[k] * late;
  } else if (kind == CAMERA) {
    const Camera *m = measured;
    motion_of(a, b, m->mounts[0], m->mounts[1], motion);
    for (int k = 0; k < 3; k++) motion[4 * k + 3] *= exp(a->log_units);
    relative_pose(m->motion, motion, error), to_vector(error, r);
  } else {
    r[0] = b->log_units - a->log_units;
  }
}

// A value is a pose and then plain numbers.
static void nudge(double *value, int unknown, double by) {
  double pose[16], step[6] = {0};
  if (unknown >= 6) {
    value[10 + unknown] += by;
    return;
  }
  step[unknown] = by, memcpy(pose, value, sizeof pose), moved(pose, step, value);
}

// Factor i is of kinds[i], between the nodes ends[i]. Its errors, and their Jacobian by the first node, the second
// and the calibration, are not whitened. Rows that its kind lacks are zero.
void wam_motion_factors(const double *nodes /* [node_count, 20] */, const double *calibration /* [30] */,
                        const int64_t *kinds /* [count] */, const int64_t *ends /* [count, 2] below node_count */,
                        const double *measured /* [count, 87] */, double *errors /* [count, 9] */,
                        double *jacobians /* [count, 9, 40] */, long node_count, long count) {
  for (long i = 0; i < count; i++) {
    double values[3][CALIBRATION], kept[CALIBRATION], sides[2][ROWS];
    for (int end = 0; end < 2; end++) memcpy(values[end], nodes + NODE * ends[2 * i + end], sizeof(Node));
    memcpy(values[2], calibration, sizeof(Calibration));
    const Node *a = (Node *)values[0], *b = (Node *)values[1];
    const Calibration *c = (Calibration *)values[2];
    residual(kinds[i], a, b, c, measured + MEASURED * i, errors + ROWS * i);
    for (int column = 0; column < COLUMNS; column++) {
      int part = column < 2 * NODE_DOF ? column / NODE_DOF : 2;
      for (int side = 0; side < 2; side++) {
        memcpy(kept, values[part], sizeof kept), nudge(values[part], column - NODE_DOF * part, side ? -NUDGE : NUDGE);
        residual(kinds[i], a, b, c, measured + MEASURED * i, sides[side]), memcpy(values[part], kept, sizeof kept);
      }
      for (int row = 0; row < ROWS; row++)
        jacobians[(ROWS * i + row) * COLUMNS + column] = (sides[0][row] - sides[1][row]) / (2 * NUDGE);
    }
  }
}
