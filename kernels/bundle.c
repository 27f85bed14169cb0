// The normal equations of a bundle adjustment, with every landmark eliminated (Triggs et al. 2000).
// A landmark is a ray (x, y, 1) and an inverse depth in its host camera (Civera et al. 2008), so it has one
// unknown, and eliminating it is a division. A camera moves by [rotation, translation], applied on the right.
// Its other three unknowns are its skew: how far a rolling shutter turns it for each unit of a ray's y.
// All share the offset of measured inverse depths, and the two numbers of estimator/lens_error.py.
// Each lane of a vector holds another landmark. Those of a batch have one host, so they share their cameras' poses.
#include "bundle.h"

#include "doubles.h"

#define MIN_Z 1e-3
#define BEHIND_CHI2 1e4
#define SETTLING_STEPS 2
#define LENGTHS 16  // longer tracks are sorted as this long
#define ROWS 4  // the ray's x and y, the inverse depth, and the Schur complement's
#define ERROR SHARED  // the column after the shared unknowns'
#define EACH(i, count) UNROLL for (int i = 0; i < count; i++)

// A batch's landmarks from one camera. In the last row stand the cost's mixed derivatives by the inverse depth.
typedef struct {
  long camera;
  dmask observation;  // -1 in a lane that the camera does not see
  unsigned lanes;  // those that it sees, as bits
  const double *lens;  // the camera's error, or null
  dvec measured[3], information[2];
  dvec rotation[9];  // camera_from_host
  dvec turn[9];  // of the camera at the landmark's row
  dvec ray[3], travel[3];  // the host's ray and position, in the camera's axes
  dvec seen[3], per_z, by_depth[3];
  dmask is_seen, in_front;
  dvec weight[ROWS];  // the inverse variance, lowered by the robust kernel
  dvec by_camera[ROWS][DOF], by_host[ROWS][DOF], rest[ROWS][SHARED + 1];
} View;

typedef struct {
  const double *pose, *lens;
  dvec turn[9], rotation[9], ray[2];
} Host;

INLINE dvec squared_sine(const dvec *ray) { return 1 - 1 / (1 + ray[0] * ray[0] + ray[1] * ray[1]); }

INLINE dvec lens_gain(const double *lens, const dvec *ray) {
  return lens ? 1 + lens[0] + lens[1] * squared_sine(ray) : dsplat(1);
}

INLINE void correct(const double *lens, const dvec *seen, dvec *ray) {
  ray[0] = seen[0], ray[1] = seen[1];
  for (int round = 0; round < 2 && lens; round++) {
    dvec gain = lens_gain(lens, ray);
    ray[0] = seen[0] / gain, ray[1] = seen[1] / gain;
  }
}

// The camera's rotation while it exposed the row of a ray: R * turn, which is exp(skew * y) to second order.
INLINE void at_row(const double *pose, const double *skew, dvec y, dvec *restrict turn, dvec *restrict rotation) {
  dvec a = skew[0] * y, b = skew[1] * y, c = skew[2] * y;
  turn[0] = 1 - (b * b + c * c) / 2, turn[1] = a * b / 2 - c, turn[2] = a * c / 2 + b;
  turn[3] = a * b / 2 + c, turn[4] = 1 - (a * a + c * c) / 2, turn[5] = b * c / 2 - a;
  turn[6] = a * c / 2 - b, turn[7] = b * c / 2 + a, turn[8] = 1 - (a * a + b * b) / 2;
  EACH(i, 3) EACH(j, 3)
    rotation[3 * i + j] = pose[4 * i] * turn[j] + pose[4 * i + 1] * turn[3 + j] + pose[4 * i + 2] * turn[6 + j];
}

static void place(View *restrict s, const Host *host, const double *pose, const double *skew) {
  dvec rotation[9];
  at_row(pose, skew, s->measured[1], s->turn, rotation);
  EACH(i, 3) {
    s->travel[i] = dsplat(0);
    EACH(j, 3) {
      s->rotation[3 * i + j] = rotation[i] * host->rotation[j] + rotation[3 + i] * host->rotation[3 + j] +
                               rotation[6 + i] * host->rotation[6 + j];
      s->travel[i] += rotation[3 * j + i] * (host->pose[4 * j + 3] - pose[4 * j + 3]);
    }
    s->ray[i] = s->rotation[3 * i] * host->ray[0] + s->rotation[3 * i + 1] * host->ray[1] + s->rotation[3 * i + 2];
  }
}

// Gives the two χ² under Cauchy's kernel as a product: the cost is `cauchy` times its logarithm.
INLINE dvec reproject(View *s, dvec inverse_depth, double offset, double cauchy) {
  dvec z = s->ray[2] + s->travel[2] * inverse_depth, zero = dsplat(0), error[3];
  dmask counts = s->in_front = s->is_seen & ~(z < MIN_Z);
  s->per_z = dpick(counts, 1 / z, zero);
  EACH(i, 3) {
    s->seen[i] = (i < 2 ? s->ray[i] + s->travel[i] * inverse_depth : inverse_depth) * s->per_z;
    s->by_depth[i] = ((i < 2 ? s->travel[i] : dsplat(1)) - s->seen[i] * s->travel[2]) * s->per_z;
  }
  dvec gain = lens_gain(s->lens, s->seen);
  EACH(i, 3)
    s->rest[i][ERROR] = error[i] = dpick(counts, (i < 2 ? gain * s->seen[i] : s->seen[i] + offset) - s->measured[i], zero);
  dvec ray = 1 + s->information[0] * (error[0] * error[0] + error[1] * error[1]) * (1 / cauchy);
  dvec depth = 1 + s->information[1] * error[2] * error[2] * (1 / cauchy);
  s->weight[0] = s->weight[1] = dpick(counts, s->information[0] / ray, zero);
  s->weight[2] = dpick(counts, s->information[1] / depth, zero);
  return dpick(s->is_seen & ~counts, dsplat(1 + BEHIND_CHI2 / cauchy), ray * depth);
}

// Takes a derivative by the motion of a row's axes to one by the camera's. However small the turn, leaving it out
// would make the tracks seem to pull on a whole group of cameras, which only a weak link may hold.
INLINE void unturned(const dvec *turn, const dvec *by_row, dvec y, dvec *restrict out) {
  EACH(j, 3) {
    out[j] = turn[3 * j] * by_row[0] + turn[3 * j + 1] * by_row[1] + turn[3 * j + 2] * by_row[2];
    out[3 + j] = turn[3 * j] * by_row[3] + turn[3 * j + 1] * by_row[4] + turn[3 * j + 2] * by_row[5];
    out[6 + j] = y * by_row[j];
  }
}

// The lens's gain is taken as one here, which only weighs the rows a little otherwise.
static void jacobians(View *restrict s, const Host *host, dvec inverse_depth) {
  const dvec u = s->seen[0], v = s->seen[1], q = s->seen[2], zero = dsplat(0), *ray = host->ray;
  dvec rows[3][6] = {{u * v, -1 - u * u, v, -q, zero, q * u}, {1 + v * v, -u * v, -u, zero, -q, q * v},
                     {q * v, -q * u, zero, zero, zero, q * q}};
  dvec sine = s->lens ? squared_sine(s->seen) : zero, host_sine = host->lens ? squared_sine(ray) : zero;
  EACH(i, 3) {
    dvec a[3];  // the row's derivative by the point, in the host's axes
    EACH(j, 3) a[j] = ((i < 2 ? s->rotation[3 * i + j] : zero) - s->seen[i] * s->rotation[6 + j]) * s->per_z;
    dvec by_host[6] = {ray[1] * a[2] - a[1], a[0] - ray[0] * a[2], ray[0] * a[1] - ray[1] * a[0],
                       inverse_depth * a[0], inverse_depth * a[1], inverse_depth * a[2]};
    unturned(s->turn, rows[i], s->measured[1], s->by_camera[i]), unturned(host->turn, by_host, ray[1], s->by_host[i]);
    dvec here = i < 2 && s->lens ? s->seen[i] : zero, there = host->lens ? a[0] * ray[0] + a[1] * ray[1] : zero;
    s->rest[i][1] = here - there, s->rest[i][2] = here * sine - there * host_sine;
  }
}

// A column's last row, from its first three. Its rows are `stride` apart.
INLINE dvec mixed(const View *s, const dvec *column, int stride) {
  dvec sum = dsplat(0);
  EACH(n, 3) sum += s->weight[n] * s->by_depth[n] * column[n * stride];
  return sum;
}

// sums [DOF] = weight[n] * a[n * stride] * b[n], over `rank` rows.
INLINE void weigh_rows(dvec *sums, const int rank, const dvec *weight, const dvec *a, int stride, const dvec b[][DOF]) {
  EACH(n, rank) {
    dvec gain = weight[n] * a[n * stride];
    EACH(j, DOF) sums[j] = n ? sums[j] + gain * b[n][j] : gain * b[n][j];
  }
}

// Adds that to out [DOF], over all lanes.
INLINE void add_row(double *out, const int rank, const dvec *weight, const dvec *a, int stride, const dvec b[][DOF]) {
  dvec sums[DOF];
  weigh_rows(sums, rank, weight, a, stride, b);
  UNROLL for (int j = 0; j < DOF - 1; j += DOUBLES) *(unaligned_dvec *)(out + j) += dsums(sums + j);
  out[DOF - 1] += dsum(sums[DOF - 1]);
}

typedef struct {
  const int32_t *block_of;  // [free, free]; -1 for two cameras that share nothing
  long free;
  double *blocks;  // [blocks, DOF, DOF]
} Hessian;

// Adds weight[n] * a[n] * transpose(b[n]) for `rank` rows to the block of two free cameras, if that is on or below the
// diagonal. A camera that is held has the place -1.
INLINE void add_outer(Hessian h, long first, long second, const int rank, const dvec *weight, const dvec a[][DOF],
                      const dvec b[][DOF]) {
  if (second < 0 || first < second) return;
  double *block = h.blocks + (long)DOF * DOF * h.block_of[first * h.free + second];
  for (int i = 0; i < DOF; i++) add_row(block + DOF * i, rank, weight, *a + i, DOF, b);
}

static void mirror(Hessian h) {
  for (long first = 0; first < h.free; first++)
    for (long second = 0; second < first; second++) {
      long below = h.block_of[first * h.free + second], above = h.block_of[second * h.free + first];
      for (int k = 0; k < DOF * DOF && below >= 0; k++)
        h.blocks[DOF * DOF * above + k] = h.blocks[DOF * DOF * below + k % DOF * DOF + k / DOF];
    }
}

// The landmarks by their hosts, and then by the lengths of their tracks, so that few of a batch's lanes are idle.
static int sort_landmarks(const int64_t *host, const int64_t *first, long *order, long cameras, long landmarks) {
  ZEROED(long, starts, cameras * LENGTHS + 1);
  SCRATCH(long, keys, landmarks);
  for (long p = 0; p < landmarks; p++)
    keys[p] = host[p] * LENGTHS + MIN(MAX(first[p + 1] - first[p], 0), LENGTHS - 1), starts[keys[p] + 1]++;
  for (long key = 0; key < cameras * LENGTHS; key++) starts[key + 1] += starts[key];
  for (long p = 0; p < landmarks; p++) order[starts[keys[p]]++] = p;
  return DONE;
}

// Puts the observations of `filled` landmarks into views, and gives the number of those.
static long gather(View *views, const long *batch, int filled, const int64_t *first, const int64_t *camera,
                   const double *measured, const double *weight) {
  long count = 0;
  for (int lane = 0; lane < filled; lane++)
    for (long m = first[batch[lane]], k = 0; m < first[batch[lane] + 1]; m++) {
      long tried = 0;  // Tracks list their cameras in much the same order, so the search goes on from the last view.
      while (tried < count && (views[k].camera != camera[m] || views[k].lanes >> lane)) k = k + 1 < count ? k + 1 : 0, tried++;
      if (tried == count)
        k = count++, views[k].camera = camera[m], views[k].lanes = 0, views[k].observation = (dmask){0} - 1;
      views[k].lanes |= 1u << lane, views[k].observation[lane] = m;
    }
  for (View *s = views; s < views + count; s++) {
    s->is_seen = s->observation >= 0;
    long stand_in = s->observation[__builtin_ctz(s->lanes)], at[DOUBLES];
    EACH_LANE at[lane] = s->observation[lane] < 0 ? stand_in : s->observation[lane];
    EACH(i, 3) s->measured[i] = dgather(measured + i, at, 3);
    EACH(i, 2) s->information[i] = dgather(weight + i, at, 2);
  }
  return count;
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
  for (long p = 0; p < landmarks; p++) longest = MAX(first[p + 1] - first[p], longest);
  SCRATCH(View, views, DOUBLES * longest);
  SCRATCH(long, order, landmarks);
  if (sort_landmarks(host, first, order, cameras, landmarks)) return OUT_OF_MEMORY;
  Hessian hessian = {block_of, free_count, blocks};
  dvec among_shared[SHARED][SHARED + 1] = {0}, product = dsplat(1), prior_cost = {0};
  for (long begin = 0, filled; begin < landmarks; begin += filled) {
    const long *batch = order + begin, from = host[*batch], own = place_of[from];
    for (filled = 1; filled < DOUBLES && begin + filled < landmarks && host[batch[filled]] == from;) filled++;
    View *end = views + gather(views, batch, filled, first, camera, measured, weight);
    long at[DOUBLES];
    EACH_LANE at[lane] = batch[lane < filled ? lane : 0];  // A spare lane repeats the first, and sees nothing.
    dvec stated_ray[2] = {dgather(ray, at, 2), dgather(ray + 1, at, 2)}, depth = dgather(inverse_depth, at, 1);
    dvec mean = dpick(DOUBLE_LANES < filled, dgather(prior, at, 2), depth), curvature, slope;
    dvec stiffness = dpick(DOUBLE_LANES < filled, dgather(prior + 1, at, 2), dsplat(1));
    Host origin;
    origin.pose = poses + 16 * from, origin.lens = lensed && lensed[from] ? shared + 1 : NULL;
    correct(origin.lens, stated_ray, origin.ray);
    at_row(origin.pose, skews + 3 * from, stated_ray[1], origin.turn, origin.rotation);
    for (View *s = views; s < end; s++) {
      s->lens = lensed && lensed[s->camera] ? shared + 1 : NULL;
      place(s, &origin, poses + 16 * s->camera, skews + 3 * s->camera);
    }
    for (int step = 0; step <= SETTLING_STEPS; step++) {
      if (step) depth -= slope / curvature;
      curvature = stiffness, slope = stiffness * (depth - mean);
      for (View *s = views; s < end; s++) {
        dvec factor = reproject(s, depth, shared[0], cauchy);
        curvature += mixed(s, s->by_depth, 1), slope += mixed(s, *s->rest + ERROR, SHARED + 1);
        if (step < SETTLING_STEPS || dsum(product *= factor) < 1e200) continue;
        EACH_LANE *cost += cauchy * log(product[lane]);
        product = dsplat(1);
      }
    }
    prior_cost += stiffness * (depth - mean) * (depth - mean);
    for (int lane = 0; lane < filled; lane++) inverse_depth[batch[lane]] = depth[lane], information[batch[lane]] = curvature[lane];

    dvec share = -1 / curvature, by_host[1][DOF], rest[SHARED + 1] = {[ERROR] = slope};
    EACH(j, DOF) by_host[0][j] = dsplat(0);
    for (View *s = views; s < end; s++) {
      EACH(i, 3) EACH(n, SHARED) s->rest[i][n] = dsplat(i == 2 && n == 0);
      if (s->camera != from) {
        jacobians(s, &origin, depth);
        EACH(j, DOF) s->by_camera[3][j] = mixed(s, *s->by_camera + j, DOF), by_host[0][j] += mixed(s, *s->by_host + j, DOF);
      }
      for (int n = 0; n < sharing; n++) {
        rest[n] += mixed(s, *s->rest + n, SHARED + 1);
        EACH(i, 3) EACH(j, SHARED + 1) among_shared[n][j] += s->weight[i] * s->rest[i][n] * s->rest[i][j];
      }
    }
    for (int n = 0; n < sharing; n++) EACH(j, SHARED + 1) among_shared[n][j] += share * rest[n] * rest[j];
    add_outer(hessian, own, own, 1, &share, by_host, by_host);

    for (View *s = views; s < end; s++) {
      dvec score[DOF];
      EACH(j, DOF) score[j] = dsplat(0);
      if (s->camera != from) {
        long other = place_of[s->camera];
        s->weight[3] = share, memcpy(s->by_host[3], by_host, sizeof by_host), memcpy(s->rest[3], rest, sizeof rest);
        weigh_rows(score, ROWS, s->weight, *s->rest + ERROR, SHARED + 1, s->by_camera);
        add_outer(hessian, other, other, ROWS, s->weight, s->by_camera, s->by_camera);
        add_outer(hessian, own, own, 3, s->weight, s->by_host, s->by_host);
        add_outer(hessian, MAX(own, other), MIN(own, other), ROWS, s->weight, own > other ? s->by_host : s->by_camera,
                  own > other ? s->by_camera : s->by_host);
        for (View *t = views; t < end && other >= 0; t++)
          if (t != s && t->camera != from && t->lanes & s->lanes)
            add_outer(hessian, other, place_of[t->camera], 1, &share, s->by_camera + 3, t->by_camera + 3);
        for (int n = 0; n <= sharing; n++) {
          double *row = n < sharing ? shared_rows + n * size : gradient;
          const dvec *column = *s->rest + (n < sharing ? n : ERROR);
          if (other >= 0) add_row(row + DOF * other, ROWS, s->weight, column, SHARED + 1, s->by_camera);
          if (own >= 0) add_row(row + DOF * own, 3, s->weight, column, SHARED + 1, s->by_host);
        }
      }
      for (unsigned lanes = s->lanes; lanes; lanes &= lanes - 1) {
        long lane = __builtin_ctz(lanes), m = s->observation[lane];
        EACH(i, 3) errors[3 * m + i] = s->in_front[lane] ? s->rest[i][ERROR][lane] : INFINITY;
        EACH(j, DOF) scores[DOF * m + j] = score[j][lane];
      }
    }
    for (int n = 0; n <= sharing && own >= 0; n++)
      add_row((n < sharing ? shared_rows + n * size : gradient) + DOF * own, 1, &share, rest + (n < sharing ? n : ERROR), 0, by_host);
  }
  for (int n = 0; n < sharing; n++) {
    gradient[last + n] += dsum(among_shared[n][ERROR]);
    for (int j = 0; j < sharing; j++) shared_rows[n * size + last + j] += dsum(among_shared[n][j]);
  }
  EACH_LANE *cost += cauchy * log(product[lane]) + prior_cost[lane];
  mirror(hessian);
  return DONE;
}
