// Bundle.solve and Bundle.correlation for one free camera that sees each landmark once, which every frame needs.
// estimator/bundle.py is the reference, and explains the constants.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bundle.h"
#include "median.h"
#include "motion.h"
#include "regions.h"
#include "scratch.h"

#define CAUCHY_CHI2 6.0
#define RIDGE 1e-6
#define CONVERGED_CHI2 0.3
#define NOISE_TOLERANCE 1.25

typedef struct {
  long count, hosts;
  double *poses, *skews, *prior, *measured, *weight, offset, depth_share, skew_sigma;
  int64_t *place_of, *first, *camera;
  const int64_t *host;
  const double *ray, *depth;
} Problem;

typedef struct {
  double pose[16], skew[3], noise[2], hessian[DOF * DOF], gradient[DOF + SHARED], cost;
  double *inverse_depth, *information, *errors, *scores;
} Solution;

static int linearise(const Problem *p, Solution *s) {
  double shared[SHARED] = {p->offset}, shared_rows[SHARED * (DOF + SHARED)] = {0};
  double by_skew = 1 / (p->skew_sigma * p->skew_sigma);
  int32_t block_of = 0;
  memcpy(p->poses + 16 * p->hosts, s->pose, sizeof s->pose), memcpy(p->skews + 3 * p->hosts, s->skew, sizeof s->skew);
  memset(s->hessian, 0, sizeof s->hessian), memset(s->gradient, 0, sizeof s->gradient), s->cost = 0;
  for (long i = 0; i < p->count; i++) {
    p->weight[2 * i] = 1 / (s->noise[0] * s->noise[0]);
    p->weight[2 * i + 1] = isfinite(p->depth[i]) ? p->depth_share / (s->noise[1] * s->noise[1]) : 0;
  }
  int failed = wam_bundle_equations(
      p->poses, p->skews, NULL, shared, p->place_of, p->host, p->ray, p->prior, s->inverse_depth, s->information,
      p->first, p->camera, p->measured, p->weight, s->errors, s->scores, &block_of, s->hessian, shared_rows,
      s->gradient, &s->cost, p->hosts + 1, p->count, p->count, 1, CAUCHY_CHI2);
  for (int j = 0; j < 3; j++) {
    s->hessian[(6 + j) * (DOF + 1)] += by_skew, s->gradient[6 + j] += by_skew * s->skew[j];
    s->cost += by_skew * s->skew[j] * s->skew[j];
  }
  return failed;
}

// Gives 1 if the residuals ask for another noise, which it then sets.
static int measure_noise(const Problem *p, Solution *s, const double *least, double *scratch) {
  double absorbed = 0, noise[2] = {s->noise[0], s->noise[1]};
  long rays = 0, depths = 0, with_depth = 0;
  for (long i = 0; i < p->count; i++) {
    absorbed += 1 - p->prior[2 * i + 1] / s->information[i], with_depth += isfinite(p->depth[i]) != 0;
    const double *e = s->errors + 3 * i;
    if (isfinite(e[0] + e[1])) scratch[rays++] = e[0] * e[0] + e[1] * e[1];
  }
  double kept = sqrt(fmax(1 - absorbed / fmax(2 * rays + with_depth, 1), 0.5));
  if (rays) noise[0] = fmax(median(scratch, rays, 1) / sqrt(2 * log(2)) / kept, least[0]);
  for (long i = 0; i < p->count; i++)
    if (isfinite(p->depth[i] + s->errors[3 * i + 2])) scratch[depths++] = fabs(s->errors[3 * i + 2]);
  if (depths >= 8) noise[1] = fmax(median(scratch, depths, 0) / 0.6744897501960817 / kept, least[1]);
  int changed = 0;
  for (int k = 0; k < 2; k++) changed |= fabs(log(noise[k] / s->noise[k])) >= log(NOISE_TOLERANCE);
  if (changed) memcpy(s->noise, noise, sizeof noise);
  return changed;
}

// Cholesky's factor of the damped Hessian, and a solve with it in place.
static void factorise(const double *hessian, double damping, double *lower) {
  for (int i = 0; i < DOF; i++)
    for (int j = 0; j <= i; j++) {
      double sum = hessian[DOF * i + j] + (i == j ? damping * fabs(hessian[DOF * i + i]) + RIDGE : 0);
      for (int k = 0; k < j; k++) sum -= lower[DOF * i + k] * lower[DOF * j + k];
      lower[DOF * i + j] = i == j ? sqrt(fmax(sum, RIDGE)) : sum / lower[DOF * j + j];
    }
}

static void solve(const double *lower, double *x) {
  for (int i = 0; i < DOF; i++) {
    for (int k = 0; k < i; k++) x[i] -= lower[DOF * i + k] * x[k];
    x[i] /= lower[DOF * i + i];
  }
  for (int i = DOF - 1; i >= 0; i--) {
    for (int k = i + 1; k < DOF; k++) x[i] -= lower[DOF * k + i] * x[k];
    x[i] /= lower[DOF * i + i];
  }
}

static void move(const Solution *from, const double *step, Solution *to) {
  double motion[16];
  from_vector(step, motion), multiply(from->pose, motion, to->pose, 4, 4, 4);
  for (int j = 0; j < 3; j++) to->skew[j] = from->skew[j] + step[6 + j];
  memcpy(to->noise, from->noise, sizeof to->noise);
}

// Removes the rounding error that a long chain of products gathers, by one Newton step towards a rotation.
static void straighten(double *pose) {
  double gram[9] = {0}, before[12];
  memcpy(before, pose, sizeof before);
  for (int k = 0; k < 27; k++) gram[k / 3] += before[4 * (k % 3) + k / 9] * before[4 * (k % 3) + k / 3 % 3];
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++)
      for (int k = 0; k < 3; k++) pose[4 * i + j] += before[4 * i + k] * ((k == j) - gram[3 * k + j]) / 2;
}

static double correlation(const Problem *p, const Solution *s, const double *lower) {
  if (p->count <= DOF) return 1;
  double sums[CELLS * CELLS][DOF], scatter = 0;
  sum_regions(p->measured, 3, s->scores, *sums, p->count, DOF);
  int cells = 0;
  for (int cell = 0; cell < CELLS * CELLS; cell++) {
    double shift[DOF];
    memcpy(shift, sums[cell], sizeof shift), solve(lower, shift), cells += sums[cell][0] != 0;
    for (int j = 0; j < DOF; j++) scatter += shift[j] * sums[cell][j] / DOF;
  }
  return 1.5 * fmax(1, scatter * cells / fmax(cells - DOF, 1));
}

// poses [hosts + 1, 4, 4] and skews [hosts + 1, 3] end with the free camera's, which are moved. A landmark has
// host, ray [2], inverse depth `mean` with `sigma`, and in the free camera `seen` [2] and an inverse `depth` or NaN.
// noise: the ray's, the depth's and the skew's sigmas, then the least for the first two. It measures those two.
// found: [2, count], each landmark's inverse depth and its ray's error. covariance: [DOF, DOF], then the
// correlation factor.
int wam_fit_pose(double *poses /* [hosts + 1, 4, 4] */, double *skews /* [hosts + 1, 3] */,
                 const int64_t *host /* [count] below hosts */, const double *ray /* [count, 2] */,
                 const double *mean /* [count] */, const double *sigma /* [count] */, const double *seen /* [count, 2] */,
                 const double *depth /* [count] */, double *noise /* [5] */, double *found /* [2, count] */,
                 double *covariance /* [9 * 9 + 1] */, long count, long hosts, long iterations, double offset,
                 double depth_share) {
  SCRATCH(double, numbers, 36 * count + 1);
  SCRATCH(int64_t, indices, 2 * count + hosts + 2);
  double *scratch = numbers + 7 * count;
  Problem p = {count, hosts, poses, skews, numbers, numbers + 2 * count, numbers + 5 * count, offset, depth_share,
               noise[2], indices, indices + hosts + 1, indices + hosts + count + 2, host, ray, depth};
  Solution pair[2], *best = pair, *tried = pair + 1;
  for (int k = 0; k < 2; k++) {
    double *own = numbers + (8 + 14 * k) * count;
    pair[k].inverse_depth = own, pair[k].information = own + count;
    pair[k].errors = own + 2 * count, pair[k].scores = own + 5 * count;
  }
  for (long k = 0; k <= hosts; k++) p.place_of[k] = k == hosts ? 0 : -1;
  for (long i = 0; i <= count; i++) p.first[i] = i;
  for (long i = 0; i < count; i++) {
    p.camera[i] = hosts, p.prior[2 * i] = best->inverse_depth[i] = mean[i], p.prior[2 * i + 1] = 1 / (sigma[i] * sigma[i]);
    p.measured[3 * i] = seen[2 * i], p.measured[3 * i + 1] = seen[2 * i + 1];
    p.measured[3 * i + 2] = isfinite(depth[i]) ? depth[i] : 0;
  }
  memcpy(best->pose, poses + 16 * hosts, sizeof best->pose), memcpy(best->skew, skews + 3 * hosts, sizeof best->skew);
  memcpy(best->noise, noise, sizeof best->noise);

  double damping = 1e-6, lower[DOF * DOF];
  if (linearise(&p, best)) return OUT_OF_MEMORY;
  for (long iteration = 0; iteration < iterations; iteration++) {
    if (measure_noise(&p, best, noise + 3, scratch) && linearise(&p, best)) return OUT_OF_MEMORY;
    double step[DOF], gain = 0;
    for (int j = 0; j < DOF; j++) step[j] = -best->gradient[j];
    factorise(best->hessian, damping, lower), solve(lower, step);
    for (int j = 0; j < DOF; j++) gain -= step[j] * best->gradient[j];
    if (!(gain >= CONVERGED_CHI2)) break;
    move(best, step, tried), memcpy(tried->inverse_depth, best->inverse_depth, count * sizeof(double));
    if (linearise(&p, tried)) return OUT_OF_MEMORY;
    if (tried->cost < best->cost) {
      Solution *worse = best;
      best = tried, tried = worse, damping = fmax(damping / 10, 1e-9);
    } else if ((damping = fmax(100 * damping, 1e-4)) > 1) {
      break;
    }
  }

  straighten(best->pose);
  memcpy(poses + 16 * hosts, best->pose, sizeof best->pose), memcpy(skews + 3 * hosts, best->skew, sizeof best->skew);
  memcpy(noise, best->noise, sizeof best->noise);
  for (long i = 0; i < count; i++)
    found[i] = best->inverse_depth[i], found[count + i] = sqrt(pow(best->errors[3 * i], 2) + pow(best->errors[3 * i + 1], 2));
  factorise(best->hessian, 0, lower);
  for (int i = 0; i < DOF; i++) {
    for (int j = 0; j < DOF; j++) covariance[DOF * i + j] = i == j;
    solve(lower, covariance + DOF * i);
  }
  covariance[DOF * DOF] = correlation(&p, best, lower);
  return DONE;
}
