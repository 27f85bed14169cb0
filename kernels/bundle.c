// The normal equations of a bundle adjustment, with every landmark eliminated (Triggs et al. 2000).
// A landmark is a ray (x, y, 1) and an inverse depth in its host camera (Civera et al. 2008), so it has one
// unknown, and eliminating it is a division. A camera moves by [rotation, translation], applied on the right.
// Its other three unknowns are its skew: how far a rolling shutter turns it for each unit of a ray's y.
// All share the offset of measured inverse depths, and the two numbers of estimator/lens_error.py.
#include "bundle.h"

#include "scratch.h"
#include "vector.h"

#define MIN_Z 1e-3
#define BEHIND_CHI2 1e4
#define SETTLING_STEPS 2

// One landmark from one camera. Rows are the ray's x and y, and the inverse depth.
typedef struct {
  double rotation[9];  // camera_from_host
  double turn[9];  // of the camera at the landmark's row
  double ray[3], travel[3];  // the host's ray and position, in the camera's axes
  double seen[3], z, error[3], by_depth[3];
  const double *lens;  // the camera's error
  double weight[3];  // the inverse variance, lowered by the robust kernel
  double by_camera[DOF];  // the cost's mixed derivative by the camera's pose and the inverse depth
} Residual;

static const double EXACT_LENS[2];

INLINE double squared_sine(const double *ray) { return 1 - 1 / (1 + ray[0] * ray[0] + ray[1] * ray[1]); }

INLINE double lens_gain(const double *lens, const double *ray) {
  return lens == EXACT_LENS ? 1 : 1 + lens[0] + lens[1] * squared_sine(ray);
}

static void correct(const double *lens, const double *seen, double *ray) {
  ray[0] = seen[0], ray[1] = seen[1];
  for (int round = 0; round < 2; round++) {
    double gain = lens_gain(lens, ray);
    ray[0] = seen[0] / gain, ray[1] = seen[1] / gain;
  }
}

// The camera's rotation while it exposed the row of a ray: R * turn, which is exp(skew * y) to second order.
static void at_row(const double *pose, const double *skew, double y, double *turn, double *rotation) {
  double a = skew[0] * y, b = skew[1] * y, c = skew[2] * y;
  turn[0] = 1 - (b * b + c * c) / 2, turn[1] = a * b / 2 - c, turn[2] = a * c / 2 + b;
  turn[3] = a * b / 2 + c, turn[4] = 1 - (a * a + c * c) / 2, turn[5] = b * c / 2 - a;
  turn[6] = a * c / 2 - b, turn[7] = b * c / 2 + a, turn[8] = 1 - (a * a + b * b) / 2;
  for (int i = 0; i < 3; i++)
    for (int j = 0; j < 3; j++)
      rotation[3 * i + j] = pose[4 * i] * turn[j] + pose[4 * i + 1] * turn[3 + j] + pose[4 * i + 2] * turn[6 + j];
}

static void place(Residual *s, const double *host, const double *host_rotation, const double *camera,
                  const double *rotation, const double *ray) {
  for (int i = 0; i < 3; i++) {
    s->travel[i] = 0;
    for (int j = 0; j < 3; j++) {
      s->rotation[3 * i + j] = rotation[i] * host_rotation[j] + rotation[3 + i] * host_rotation[3 + j] +
                               rotation[6 + i] * host_rotation[6 + j];
      s->travel[i] += rotation[3 * j + i] * (host[4 * j + 3] - camera[4 * j + 3]);
    }
    s->ray[i] = s->rotation[3 * i] * ray[0] + s->rotation[3 * i + 1] * ray[1] + s->rotation[3 * i + 2];
  }
}

// Gives the two χ² under Cauchy's kernel as a product: the cost is `cauchy` times its logarithm.
static double reproject(Residual *s, double inverse_depth, const double *measured, const double *weight, double offset,
                        double cauchy) {
  s->z = s->ray[2] + s->travel[2] * inverse_depth;
  if (s->z < MIN_Z) {
    for (int i = 0; i < 3; i++) s->seen[i] = s->error[i] = s->by_depth[i] = s->weight[i] = 0;
    return 1 + BEHIND_CHI2 / cauchy;
  }
  double per_z = 1 / s->z;
  for (int i = 0; i < 3; i++) {
    s->seen[i] = (i < 2 ? s->ray[i] + s->travel[i] * inverse_depth : inverse_depth) * per_z;
    s->by_depth[i] = ((i < 2 ? s->travel[i] : 1) - s->seen[i] * s->travel[2]) * per_z;
  }
  double gain = lens_gain(s->lens, s->seen);
  for (int i = 0; i < 3; i++) s->error[i] = (i < 2 ? gain * s->seen[i] : s->seen[i] + offset) - measured[i];
  double ray = 1 + weight[0] * (s->error[0] * s->error[0] + s->error[1] * s->error[1]) * (1 / cauchy);
  double depth = 1 + weight[1] * s->error[2] * s->error[2] * (1 / cauchy);
  s->weight[0] = s->weight[1] = weight[0] / ray, s->weight[2] = weight[1] / depth;
  return ray * depth;
}

// Takes a derivative by the motion of a row's axes to one by the camera's. However small the turn, leaving it out
// would make the tracks seem to pull on a whole group of cameras, which only a weak link may hold.
INLINE void unturned(const double *turn, const double *by_row, double *out) {
  UNROLL for (int half = 0; half < 6; half += 3)
    UNROLL for (int j = 0; j < 3; j++)
      out[half + j] = turn[3 * j] * by_row[half] + turn[3 * j + 1] * by_row[half + 1] + turn[3 * j + 2] * by_row[half + 2];
}

// The lens's gain is taken as one here, which only weighs the rows a little otherwise.
static void jacobians(const Residual *s, const double *ray, const double *host_lens, const double *host_turn,
                      double inverse_depth, double y, double camera[3][DOF], double host[3][DOF],
                      double shared[3][SHARED]) {
  double u = s->seen[0], v = s->seen[1], q = s->seen[2];
  double rows[3][6] = {{u * v, -1 - u * u, v, -q, 0, q * u}, {1 + v * v, -u * v, -u, 0, -q, q * v},
                       {q * v, -q * u, 0, 0, 0, q * q}};
  for (int i = 0; i < 3; i++) {
    double a[3];  // the row's derivative by the point, in the host's axes
    for (int j = 0; j < 3; j++)
      a[j] = ((i < 2 ? s->rotation[3 * i + j] : 0) - s->seen[i] * s->rotation[6 + j]) * (1 / s->z);
    double by_host[6] = {ray[1] * a[2] - a[1], a[0] - ray[0] * a[2], ray[0] * a[1] - ray[1] * a[0],
                         inverse_depth * a[0], inverse_depth * a[1], inverse_depth * a[2]};
    unturned(s->turn, rows[i], camera[i]), unturned(host_turn, by_host, host[i]);
    for (int j = 0; j < 3; j++) camera[i][6 + j] = y * rows[i][j], host[i][6 + j] = ray[1] * by_host[j];
    double here = i < 2 && s->lens != EXACT_LENS ? s->seen[i] : 0;
    double there = host_lens != EXACT_LENS ? a[0] * ray[0] + a[1] * ray[1] : 0;
    shared[i][1] = here - there, shared[i][2] = here * squared_sine(s->seen) - there * squared_sine(ray);
  }
}

typedef struct {
  const int32_t *block_of;  // [free, free]; -1 for two cameras that share nothing
  long free;
  double *blocks;  // [blocks, DOF, DOF]
} Hessian;

// The first eight of a camera's DOF unknowns, as PARTS vectors. Any wider than a register would live in memory.
typedef double Part __attribute__((vector_size(sizeof(vec)), aligned(8), may_alias));
#define PARTS (int)(8 * sizeof(double) / sizeof(Part))
#define HEAD(pointer) ((Part *)(pointer))
#define EACH_PART UNROLL for (int part = 0; part < PARTS; part++)

// Adds weight[n] * a[n] * transpose(b[n]) for `rank` rows of DOF to the block of two free cameras, if that is on or
// below the diagonal. A camera that is held has the place -1.
INLINE void add_outer(Hessian h, long first, long second, const int rank, const double *weight, const double *a,
                      const double *b) {
  if (second < 0 || first < second) return;
  double *block = h.blocks + (long)DOF * DOF * h.block_of[first * h.free + second], tail[3];
  Part head[3][PARTS];
  UNROLL for (int n = 0; n < rank; n++) {
    EACH_PART head[n][part] = weight[n] * HEAD(b + DOF * n)[part];
    tail[n] = weight[n] * b[DOF * n + 8];
  }
  for (int i = 0; i < DOF; i++, block += DOF) {
    Part sum[PARTS];
    double last = block[8];
    EACH_PART sum[part] = HEAD(block)[part];
    UNROLL for (int n = 0; n < rank; n++) {
      EACH_PART sum[part] += a[DOF * n + i] * head[n][part];
      last += a[DOF * n + i] * tail[n];
    }
    EACH_PART HEAD(block)[part] = sum[part];
    block[8] = last;
  }
}

static void mirror(Hessian h) {
  for (long first = 0; first < h.free; first++)
    for (long second = 0; second < first; second++) {
      long below = h.block_of[first * h.free + second], above = h.block_of[second * h.free + first];
      for (int k = 0; k < DOF * DOF && below >= 0; k++)
        h.blocks[DOF * DOF * above + k] = h.blocks[DOF * DOF * below + k % DOF * DOF + k / DOF];
    }
}

INLINE void add_scaled(double *restrict vector, long place, double weight, const double *restrict a) {
  if (place < 0) return;
  EACH_PART HEAD(vector + DOF * place)[part] += weight * HEAD(a)[part];
  vector[DOF * place + 8] += weight * a[8];
}

// First moves each inverse depth to its best value for these poses, so a caller needs no back-substitution.
// The unknowns are DOF for each free camera, and then the SHARED ones.
//
// poses are world_from_camera, and place_of is each one's place among the free cameras, or -1. Those that are
// `lensed` have the shared error of the lens.
// A landmark has host, ray [2], prior [mean, inverse variance], inverse_depth and information. Its observations
// are those from first[landmark] up to the next one's. Each has camera, measured [x, y, inverse depth], weight
// [the ray's and the depth's inverse variances], errors [3] (infinite behind the camera) and scores [DOF], which
// is its share of its own camera's gradient. blocks, shared_rows, gradient and cost are added to.
int wam_bundle_equations(
    const double *poses /* [cameras, 4, 4] */, const double *skews /* [cameras, 3] */,
    const uint8_t *lensed /* [cameras] or null */, const double *shared /* [3] */,
    const int64_t *place_of /* [cameras] */, const int64_t *host /* [landmarks] below cameras */,
    const double *ray /* [landmarks, 2] */, const double *prior /* [landmarks, 2] */,
    double *inverse_depth /* [landmarks] */, double *information /* [landmarks] */,
    const int64_t *first /* [landmarks + 1] below seen + 1 */, const int64_t *camera /* [seen] below cameras */,
    const double *measured /* [seen, 3] */, const double *weight /* [seen, 2] */, double *errors /* [seen, 3] */,
    double *scores /* [seen, 9] */, const int32_t *block_of /* [free_count, free_count] */,
    double *blocks /* [highest(block_of) + 1, 9, 9] */, double *shared_rows /* [3, 9 * free_count + 3] */,
    double *gradient /* [9 * free_count + 3] */, double *cost /* [1] */, long cameras, long landmarks, long seen,
    long free_count, double cauchy) {
  long longest = 1, last = DOF * free_count, size = last + SHARED;
  int sharing = lensed ? SHARED : 1;
  for (long p = 0; p < landmarks; p++) longest = first[p + 1] - first[p] > longest ? first[p + 1] - first[p] : longest;
  SCRATCH(Residual, residuals, longest);
  Hessian hessian = {block_of, free_count, blocks};
  for (long p = 0; p < landmarks; p++) {
    long begin = first[p], count = first[p + 1] - begin, own = place_of[host[p]];
    double curvature = 0, slope = 0, product = 1, logarithm = 0;
    double host_turn[9], host_rotation[9], rotation[9], true_ray[2];
    const double *host_lens = lensed && lensed[host[p]] ? shared + 1 : EXACT_LENS;
    correct(host_lens, ray + 2 * p, true_ray);
    at_row(poses + 16 * host[p], skews + 3 * host[p], ray[2 * p + 1], host_turn, host_rotation);
    for (long k = 0, m = begin; k < count; k++, m++) {
      at_row(poses + 16 * camera[m], skews + 3 * camera[m], measured[3 * m + 1], residuals[k].turn, rotation);
      place(residuals + k, poses + 16 * host[p], host_rotation, poses + 16 * camera[m], rotation, true_ray);
      residuals[k].lens = lensed && lensed[camera[m]] ? shared + 1 : EXACT_LENS;
    }
    for (int step = 0; step <= SETTLING_STEPS; step++) {
      if (step) inverse_depth[p] -= slope / curvature;
      curvature = prior[2 * p + 1], slope = curvature * (inverse_depth[p] - prior[2 * p]), product = 1, logarithm = 0;
      for (long k = 0, m = begin; k < count; k++, m++) {
        Residual *s = residuals + k;
        product *= reproject(s, inverse_depth[p], measured + 3 * m, weight + 2 * m, shared[0], cauchy);
        if (product > 1e200) logarithm += log(product), product = 1;
        for (int i = 0; i < 3; i++) {
          curvature += s->weight[i] * s->by_depth[i] * s->by_depth[i];
          slope += s->weight[i] * s->by_depth[i] * s->error[i];
        }
      }
    }
    double from_prior = inverse_depth[p] - prior[2 * p], by_host[DOF] = {0}, by_shared[SHARED] = {0};
    *cost += cauchy * (logarithm + log(product)) + prior[2 * p + 1] * from_prior * from_prior;
    information[p] = curvature;

    for (long k = 0, m = begin; k < count; k++, m++) {
      Residual *s = residuals + k;
      long other = place_of[camera[m]];
      double to_camera[3][DOF], to_host[3][DOF], *score = scores + DOF * m;
      for (int i = 0; i < 3; i++) errors[3 * m + i] = s->z < MIN_Z ? INFINITY : s->error[i];
      for (int j = 0; j < DOF; j++) s->by_camera[j] = score[j] = 0;
      double to_shared[3][SHARED] = {{0}, {0}, {1}};
      int moves = s->z >= MIN_Z && camera[m] != host[p];
      if (moves)
        jacobians(s, true_ray, host_lens, host_turn, inverse_depth[p], measured[3 * m + 1], to_camera, to_host, to_shared);
      for (int n = 0; n < sharing; n++)
        for (int i = n ? 0 : 2; i < 3; i++) {
          double w = s->weight[i] * to_shared[i][n], *row = shared_rows + n * size;
          by_shared[n] += w * s->by_depth[i], gradient[last + n] += w * s->error[i];
          for (int j = 0; j < sharing; j++) row[last + j] += w * to_shared[i][j];
          if (moves) add_scaled(row, other, w, to_camera[i]), add_scaled(row, own, w, to_host[i]);
        }
      if (!moves) continue;
      add_outer(hessian, other, other, 3, s->weight, *to_camera, *to_camera);
      add_outer(hessian, own, own, 3, s->weight, *to_host, *to_host);
      add_outer(hessian, own, other, 3, s->weight, *to_host, *to_camera);
      add_outer(hessian, other, own, 3, s->weight, *to_camera, *to_host);
      for (int i = 0; i < 3; i++) {
        double w = s->weight[i];
        add_scaled(s->by_camera, 0, w * s->by_depth[i], to_camera[i]);
        add_scaled(by_host, 0, w * s->by_depth[i], to_host[i]);
        add_scaled(score, 0, w * s->error[i], to_camera[i]);
        add_scaled(gradient, own, w * s->error[i], to_host[i]);
      }
      add_scaled(score, 0, -slope / curvature, s->by_camera);
      add_scaled(gradient, other, 1, score);
    }

    // The Schur complement.
    double share = -1 / curvature;
    for (int n = 0; n < sharing; n++) {
      double w = share * by_shared[n], *row = shared_rows + n * size;
      gradient[last + n] += w * slope, add_scaled(row, own, w, by_host);
      for (int j = 0; j < sharing; j++) row[last + j] += w * by_shared[j];
      for (long k = 0; k < count; k++) add_scaled(row, place_of[camera[begin + k]], w, residuals[k].by_camera);
    }
    add_outer(hessian, own, own, 1, &share, by_host, by_host);
    add_scaled(gradient, own, share * slope, by_host);
    for (long k = 0; k < count; k++) {
      long other = place_of[camera[begin + k]];
      if (other < 0) continue;
      add_outer(hessian, own, other, 1, &share, by_host, residuals[k].by_camera);
      add_outer(hessian, other, own, 1, &share, residuals[k].by_camera, by_host);
      for (long n = 0; n < count; n++)
        add_outer(hessian, other, place_of[camera[begin + n]], 1, &share, residuals[k].by_camera,
                  residuals[n].by_camera);
    }
  }
  mirror(hessian);
  return DONE;
}
