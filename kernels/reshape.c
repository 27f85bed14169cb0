// Lucas-Kanade on a patch's whole affine map (Baker and Matthews 2004), blind to gain and offset. A corner rarely
// lies in the middle of its patch, so a map that is a little wrong moves it. See matching/polish.py.
#include "patch.h"

#define UNKNOWNS 6  // the shift, and then the map's four entries
#define EACH_UNKNOWN(i) for (int i = 0; i < UNKNOWNS; i++)
#define ITERATIONS 6
#define SETTLED_PX 0.04f

typedef struct {
  float grey[PATCH] ALIGNED, slopes[UNKNOWNS][PATCH] ALIGNED;  // all multiplied by the samples' weights
  float energy, information[UNKNOWNS][UNKNOWNS];
} Template;

typedef struct {
  float weight[PATCH] ALIGNED, x[PATCH] ALIGNED, y[PATCH] ALIGNED;
} Samples;

static void prepare(Template *t, Image image, const float *point, const Samples *s, int banded) {
  float rows[PATCH + 2 * ROW] ALIGNED, plain[UNKNOWNS][PATCH] ALIGNED, *patch = rows + ROW;
  sample_upright(image, point[0], point[1], REACH + 1, REACH + 1, rows);
  float mean = patch_dot(s->weight, patch, SIDE);
  EACH_SAMPLE {
    vec dx = 0.5f * (AT(patch + k + 1) - AT(patch + k - 1)), dy = 0.5f * (AT(patch + k + ROW) - AT(patch + k - ROW));
    vec slopes[] = {dx, dy, dx * AT(s->x + k), dx * AT(s->y + k), dy * AT(s->x + k), dy * AT(s->y + k)};
    UNROLL EACH_UNKNOWN(i) AT(plain[i] + k) = slopes[i];
  }
  EACH_SAMPLE AT(patch + k) -= mean, AT(t->grey + k) = AT(patch + k) * AT(s->weight + k);
  t->energy = patch_dot(t->grey, patch, SIDE) + 1e-2f;
  // Light that changes down the patch, as a rolling shutter sees a flickering lamp, would pass for a shift.
  // In steady light such a ramp is part of the pattern, and leaving it out would cost precision.
  float ramp[PATCH] ALIGNED, weighted[PATCH] ALIGNED, tilt = patch_dot(s->y, t->grey, SIDE) / t->energy;
  EACH_SAMPLE AT(ramp + k) = AT(s->y + k) - tilt * AT(patch + k), AT(weighted + k) = AT(ramp + k) * AT(s->weight + k);
  float per_ramp = banded / (patch_dot(weighted, ramp, SIDE) + 1e-2f);
  EACH_UNKNOWN(i) {
    float lit = per_ramp * patch_dot(plain[i], weighted, SIDE);
    float offset = patch_dot(plain[i], s->weight, SIDE), gain = patch_dot(plain[i], t->grey, SIDE) / t->energy;
    EACH_SAMPLE {
      AT(plain[i] + k) -= offset + gain * AT(patch + k);
      AT(t->slopes[i] + k) = AT(plain[i] + k) * AT(s->weight + k) - lit * AT(weighted + k);
    }
    for (int j = 0; j <= i; j++) t->information[i][j] = t->information[j][i] = patch_dot(t->slopes[i], plain[j], SIDE);
  }
}

// Solves in place. The map's entries go first, which leaves the shift's own information in the first two rows.
static void eliminate(float a[UNKNOWNS][UNKNOWNS], float *b, float *shift_variance) {
  for (int i = UNKNOWNS - 1; i > 0; i--) {
    if (i == 1) *shift_variance = 0.5f * (a[0][0] + a[1][1]) / MAX(a[0][0] * a[1][1] - a[0][1] * a[0][1], 1e-12f);
    for (int j = 0; j < i; j++) {
      float factor = a[j][i] / a[i][i];
      for (int k = 0; k < i; k++) a[j][k] -= factor * a[i][k];
      b[j] -= factor * b[i];
    }
  }
  EACH_UNKNOWN(i) {
    for (int j = 0; j < i; j++) b[i] -= a[i][j] * b[j];
    b[i] /= a[i][i];
  }
}

static void reshape_one(const Template *t, Image image, const Samples *s, float *point, float *map,
                        const float *prior_sigmas, float *quality) {
  float seen[PATCH] ALIGNED, change[UNKNOWNS] = {0};
  for (int iteration = 0; iteration < ITERATIONS; iteration++) {
    sample_warped(image, point[0], point[1], map, REACH + 1, REACH, seen);
    float mean = patch_dot(seen, s->weight, SIDE), a[UNKNOWNS][UNKNOWNS], step[UNKNOWNS], variance = 0;
    vec squares = {0};
    EACH_SAMPLE AT(seen + k) -= mean, squares += AT(seen + k) * AT(seen + k) * AT(s->weight + k);
    float gain = sqrtf(t->energy / (vsum(squares) + 1e-2f));
    quality[0] = gain * patch_dot(seen, t->grey, SIDE) / t->energy;
    float noise = residual_noise(t->energy, quality[0]);
    memcpy(a, t->information, sizeof a);
    EACH_UNKNOWN(i) {
      float prior = noise / (prior_sigmas[i >= 2] * prior_sigmas[i >= 2]);
      a[i][i] += prior, step[i] = gain * patch_dot(t->slopes[i], seen, SIDE) - prior * change[i];
    }
    eliminate(a, step, &variance);
    quality[1] = sqrtf(noise * variance);
    float moved = 0;
    EACH_UNKNOWN(i) change[i] += step[i], moved += step[i] * step[i] * (i < 2 ? 1 : REACH * REACH / 3);
    if (!(moved < REACH * REACH)) return (void)(quality[0] = 0);
    for (int i = 0; i < 2; i++) {
      float u = map[2 * i], v = map[2 * i + 1];
      point[i] -= u * step[0] + v * step[1];
      map[2 * i] -= u * step[2] + v * step[4], map[2 * i + 1] -= u * step[3] + v * step[5];
    }
    if (moved < SETTLED_PX * SETTLED_PX) break;
  }
}

// Moves points1 and maps in place, from values that are good to the given standard deviations.
// quality: the correlation, and the standard deviation of the point; zero and infinity near an image's edge.
void wam_reshape(const uint8_t *pixels0 /* [h0, w0] */, const uint8_t *pixels1 /* [h1, w1] */,
                 const float *points0 /* [count, 2] */, float *points1 /* [count, 2] */,
                 float *maps /* [count, 2, 2] */, float *quality /* [count, 2] */, long h0, long w0, long h1, long w1,
                 long count, double point_sigma, double map_sigma, long banded) {
  Image first = {pixels0, h0, w0}, second = {pixels1, h1, w1};
  const float prior_sigmas[] = {point_sigma, map_sigma};
  Samples samples;
  Template template;
  patch_weights(samples.weight);
  for (int k = 0; k < PATCH; k++) samples.x[k] = k % ROW - REACH - 1, samples.y[k] = k / ROW - REACH;
  for (long i = 0; i < count; i++) {
    quality[2 * i] = 0, quality[2 * i + 1] = INFINITY;
    if (!within(first, points0 + 2 * i, 4) || !within(second, points1 + 2 * i, 4)) continue;
    prepare(&template, first, points0 + 2 * i, &samples, banded != 0);
    reshape_one(&template, second, &samples, points1 + 2 * i, maps + 4 * i, prior_sigmas, quality + 2 * i);
  }
}
