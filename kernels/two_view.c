// Points of one camera seen from another, for geometry/reprojection.py and geometry/refinement.py.
#include <stdint.h>

#include "motion.h"
#include "regions.h"

// motions: [.., 4, 4] second_from_first, of which point i takes `which`[i], or the first if that is null.
// out: [2, count, 3], seen and by_depth.
void wam_reproject(const double *motions /* [1 if which is None else highest(which) + 1, 4, 4] */,
                   const int64_t *which /* [count] or null */, const double *rays /* [count, 2] */,
                   const double *inverse_depth /* [count] */, double *out /* [2, count, 3] */,
                   uint8_t *in_front /* [count] */, long count) {
  for (long i = 0; i < count; i++)
    in_front[i] = reproject(motions + (which ? 16 * which[i] : 0), rays + 2 * i, inverse_depth[i], out + 3 * i, out + 3 * (count + i));
}

// The first three are as above. measured: [count, 3], the ray and inverse depth in the second camera.
// sigmas: [2, count], of the inverse depth in the first camera and in the second. astray: [count], the former's
// distance from its measurement. Each point's depth is solved for and eliminated.
// scalars: [4, count], the depth's information, its step, the prior's residual and chi2. residuals: [count, 3].
// by_pose: [count, 3, 6], weighted. sixes: [2, count, 6], the coupling of pose and depth, and the gradient.
void wam_eliminate_depths(const double *all_seen /* [count, 3] */, const double *all_by_depth /* [count, 3] */,
                          const uint8_t *in_front /* [count] */, const double *measured /* [count, 3] */,
                          const double *sigmas /* [2, count] */, const double *astray /* [count] */,
                          double *scalars /* [4, count] */, double *residuals /* [count, 3] */,
                          double *by_pose /* [count, 3, 6] */, double *sixes /* [2, count, 6] */, long count,
                          double ray_sigma) {
  for (long i = 0; i < count; i++) {
    const double *seen = all_seen + 3 * i, u = seen[0], v = seen[1], q = seen[2], prior_weight = 1 / sigmas[i];
    const double rows[3][6] = {{u * v, -1 - u * u, v, -q, 0, q * u}, {1 + v * v, -u * v, -u, 0, -q, q * v}, {q * v, -q * u, 0, 0, 0, q * q}};
    double *residual = residuals + 3 * i, *weighted = by_pose + 18 * i, by_depth[3];
    double prior = astray[i] * prior_weight, information = prior_weight * prior_weight, slope = prior * prior_weight;
    for (int k = 0; k < 3; k++) {
      double weight = in_front[i] / (k < 2 ? ray_sigma : sigmas[count + i]);
      residual[k] = (seen[k] - measured[3 * i + k]) * weight, by_depth[k] = all_by_depth[3 * i + k] * weight;
      information += by_depth[k] * by_depth[k], slope += by_depth[k] * residual[k];
      for (int j = 0; j < 6; j++) weighted[6 * k + j] = rows[k][j] * weight;
    }
    double step = -slope / information;
    prior += prior_weight * step;
    double chi2 = prior * prior;
    for (int k = 0; k < 3; k++) residual[k] += by_depth[k] * step, chi2 += residual[k] * residual[k];
    scalars[i] = information, scalars[count + i] = step, scalars[2 * count + i] = prior, scalars[3 * count + i] = chi2;
    multiply(by_depth, weighted, sixes + 6 * i, 1, 3, 6), multiply(residual, weighted, sixes + 6 * (count + i), 1, 3, 6);
  }
}

void wam_sum_regions(const double *rays /* [count, 2] */, const double *values /* [count, width] */,
                     double *sums /* [6, 6, width] */, long count, long width) {
  sum_regions(rays, 2, values, sums, count, width);
}
