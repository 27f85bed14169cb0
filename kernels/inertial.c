// An IMU's readings, from samples to one measurement. The Python callers say what the quantities are.
#include "motion.h"
#include "scratch.h"

// For each of `at`, a row of `out`, and the length of the gap in the samples that it lies in. All times rise.
void wam_interpolate(const double *times /* [count] */, const double *values /* [count, width] */,
                     const double *at /* [wanted] */, double *out /* [wanted, width] */, double *gaps /* [wanted] */,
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

// Cuts the time from 0 to `length` at the gyroscope's samples. A stream's values are three readings and a variance.
// noise: for each stream, the usual density, that up to which the window fits it, and how fast a reading may change.
// The outputs have room for count0 + 1 pieces. found: their number, and the longest gap that any of them lies in.
int wam_imu_pieces(const double *times0 /* [count0] */, const double *values0 /* [count0, 4] */,
                   const double *times1 /* [count1] */, const double *values1 /* [count1, 4] */,
                   const double *noise /* [2, 3] */, double *seconds /* [count0 + 1] */, double *readings /* [count0 + 1, 6] */,
                   double *variances /* [count0 + 1, 2] */, double *found /* [2 if count0 and count1 else -1] */, long count0,
                   long count1, double length, double usual_gap, double gain_error) {
  SCRATCH(double, middles, 6 * (count0 + 1));
  double *gaps = middles + count0 + 1, *values = gaps + count0 + 1, start = 0;
  long count = 0;
  for (long i = 0; start < length; i++) {
    double end = i < count0 ? fmin(times0[i], length) : length;
    if (end > start) seconds[count] = end - start, middles[count++] = (start + end) / 2, start = end;
  }
  found[0] = count, found[1] = 0;
  for (int half = 0; half < 2; half++, noise += 3) {
    wam_interpolate(half ? times1 : times0, half ? values1 : values0, middles, values, gaps, half ? count1 : count0, 4, count);
    for (long i = 0; i < count; i++) {
      const double *own = memcpy(readings + 6 * i + 3 * half, values + 4 * i, 3 * sizeof(double));
      // In a gap, a reading wanders from one sample to the next. That is a Brownian bridge, whence the 12.
      double wandered = pow(noise[2], 2) * pow(fmax(gaps[i] - usual_gap, 0), 3) / 12;
      double misread = half ? 0 : pow(gain_error, 2) * (own[0] * own[0] + own[1] * own[1] + own[2] * own[2]);
      variances[2 * i + half] = pow(noise[0], 2) + fmax(values[4 * i + 3] - pow(noise[1], 2), 0) + wandered + misread;
      found[1] = fmax(found[1], gaps[i]);
    }
  }
  return DONE;
}

// out: the angular velocity at the start and at the end, from means over `span` seconds. Where their difference has a
// smaller chi-square than `least`, both are their mean.
void wam_end_rates(const double *seconds /* [count] */, const double *readings /* [count, 6] */,
                   const double *variances /* [count, 2] */, double *out /* [6 if count else -1] */, long count, double span,
                   double least) {
  double longest = 0, means[2][3] = {{0}}, scatter = 0, apart = 0;
  for (long i = 0; i < count; i++) longest = fmax(longest, seconds[i]);
  long used = fmax(fmin(rint(span / longest), count / 2), 1);
  const double *ends[2] = {readings, readings + 6 * (count - used)};
  for (int k = 0; k < 6; k++) {
    const double *own = ends[k / 3] + k % 3;
    for (long i = 0; i < used; i++) means[k / 3][k % 3] += own[6 * i] / used;
    for (long i = 0; i < used; i++) scatter += pow(own[6 * i] - means[k / 3][k % 3], 2) / (6 * used);
  }
  for (int k = 0; k < 3; k++) apart += pow(means[1][k] - means[0][k], 2);
  // From the means' times to the ends.
  double reach = apart > 2 * least * fmax(variances[0] / longest, scatter) / used ? count / fmax(count - used, 1) : 0;
  for (int k = 0; k < 3; k++) {
    double sum = means[0][k] + means[1][k], change = reach * (means[1][k] - means[0][k]);
    out[k] = (sum - change) / 2, out[3 + k] = (sum + change) / 2;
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

typedef struct {
  double middle[9], gained[6], left;
} Piece;

// out: the rotation [3, 3], the velocity and position [2, 3], by_bias [9, 6] and the covariance [9, 9].
int wam_preintegrate(const double *seconds /* [count] */, const double *readings /* [count, 6] */,
                     const double *variances /* [count, 2] */, const double *bias /* [6] */, double *out /* [150] */,
                     long count) {
  double *rotation = out, *total = out + 9, *by_bias = out + 15, *covariance = out + 69;
  SCRATCH(Piece, pieces, count);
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
  return DONE;
}
