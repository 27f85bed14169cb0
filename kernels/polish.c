// Sub-pixel alignment of patches, and the local affine maps that shape them.
#include "patch.h"

#define LONGEST_STEP_PX 1.5f
#define SETTLED_PX 0.04f
#define MOST_NEIGHBOURS 96

// Inverse compositional Lucas-Kanade on translation, blind to gain and offset. Along an edge the patch says
// nothing, so a prior of standard deviation `trust` holds the point near its guess.
// quality: the correlation, and the standard deviation in the worst direction without that prior.
static void align_one(Image first, Image second, const float *weight, const float *point0, float *point1,
                      const float *map, float trust, float *quality) {
  float rows[PATCH + 2 * ROW] ALIGNED, dx[PATCH] ALIGNED, dy[PATCH] ALIGNED, seen[PATCH] ALIGNED, *patch = rows + ROW;
  sample_upright(first, point0[0], point0[1], REACH + 1, REACH + 1, rows);
  // Sums are taken about a grey level of the patch, which keeps float32 precise.
  const float level = patch[ROW * REACH + REACH + 1];
  enum { P, X, Y, PP, XP, YP, XX, XY, YY, SUMS };
  vec parts[16] = {0};
  EACH_SAMPLE {
    vec w = AT(weight + k), p = AT(patch + k) - level;
    vec x = AT(dx + k) = 0.5f * (AT(patch + k + 1) - AT(patch + k - 1));
    vec y = AT(dy + k) = 0.5f * (AT(patch + k + ROW) - AT(patch + k - ROW));
    parts[P] += w * p, parts[X] += w * x, parts[Y] += w * y, parts[PP] += w * p * p, parts[XP] += w * x * p;
    parts[YP] += w * y * p, parts[XX] += w * x * x, parts[XY] += w * x * y, parts[YY] += w * y * y;
  }
  float s[16];
  vtotals(parts, s, SUMS);
  // The gradients lose their means, and what a change of gain would explain.
  float spread = MAX(s[PP] - s[P] * s[P], 0), energy = spread + 1e-2f, xp = s[XP] - s[X] * s[P], yp = s[YP] - s[Y] * s[P];
  float x_gain = xp / energy, y_gain = yp / energy, twice = energy + 1e-2f;
  float xx = MAX(s[XX] - s[X] * s[X] - x_gain * x_gain * twice, 0), yy = MAX(s[YY] - s[Y] * s[Y] - y_gain * y_gain * twice, 0);
  float xy = s[XY] - s[X] * s[Y] - x_gain * y_gain * twice, shift[2] = {0, 0}, noise = 0;
  EACH_SAMPLE {
    vec p = AT(patch + k) -= level + s[P];
    AT(dx + k) -= s[X] + x_gain * p, AT(dy + k) -= s[Y] + y_gain * p;
  }
  for (int iteration = 0; iteration < 8; iteration++) {
    sample_warped(second, point1[0], point1[1], map, REACH + 1, REACH, seen);
    vec sum = {0}, squares = {0}, along[3] = {0};
    EACH_SAMPLE {
      vec own = AT(seen + k) - seen[ROW * REACH + REACH + 1], w = AT(weight + k) * own;
      sum += w, squares += w * own, along[0] += w * AT(patch + k), along[1] += w * AT(dx + k), along[2] += w * AT(dy + k);
    }
    float mean = vsum(sum), gain = sqrtf(energy / (MAX(vsum(squares) - mean * mean, 0) + 1e-2f));
    quality[0] = gain * (vsum(along[0]) / energy);
    noise = residual_noise(energy, quality[0]);
    float prior = noise * (1 / (trust * trust)), a = xx + prior, c = yy + prior;
    float bx = gain * vsum(along[1]) - prior * shift[0];
    float by = gain * vsum(along[2]) - prior * shift[1];
    float inverse = 1 / (a * c - xy * xy), x = inverse * (c * bx - xy * by), y = inverse * (a * by - xy * bx);
    float squared = x * x + y * y;
    if (squared > LONGEST_STEP_PX * LONGEST_STEP_PX) x *= LONGEST_STEP_PX / sqrtf(squared), y *= LONGEST_STEP_PX / sqrtf(squared);
    shift[0] += x, shift[1] += y;
    point1[0] -= map[0] * x + map[1] * y, point1[1] -= map[2] * x + map[3] * y;
    if (squared < SETTLED_PX * SETTLED_PX) break;
  }
  quality[1] = sqrtf(noise / MAX(1e-6f, 0.5f * (xx + yy - sqrtf((xx - yy) * (xx - yy) + 4 * xy * xy))));
}

// Moves points1 in place. maps: [count, 2, 2]; quality: [count, 2], as zero and infinity near an image's edge.
void wam_align(const uint8_t *pixels0 /* [h0, w0] */, const uint8_t *pixels1 /* [h1, w1] */,
               const float *points0 /* [count, 2] */, float *points1 /* [count, 2] */,
               const float *maps /* [count, 2, 2] */, float *quality /* [count, 2] */, long h0, long w0, long h1,
               long w1, long count, double trust, long threads) {
  Image first = {pixels0, h0, w0}, second = {pixels1, h1, w1};
  float weight[PATCH] ALIGNED;
  patch_weights(weight);
#pragma omp parallel for num_threads(threads) schedule(dynamic, 32)
  for (long i = 0; i < count; i++) {
    int usable = within(first, points0 + 2 * i, 4) && within(second, points1 + 2 * i, 2);
    if (usable) align_one(first, second, weight, points0 + 2 * i, points1 + 2 * i, maps + 4 * i, trust, quality + 2 * i);
    if (!usable || !within(second, points1 + 2 * i, 4)) quality[2 * i] = 0, quality[2 * i + 1] = INFINITY;
  }
}

// Moves each point, in place, to the best corner among the 5x5 pixels around it: that with the largest smaller
// eigenvalue of its 3x3 neighbours' gradients (Shi and Tomasi, 1994). Each lane holds another point.
void wam_best_corners(const uint8_t *pixels /* [h, w] */, int32_t *points /* [count, 2] */, long h, long w,
                      long count) {
  for (long first = 0; first < count; first += LANES) {
    vec grey[9][9], xx[7][7], xy[7][7], yy[7][7], best = splat(-1);
    for (long lane = 0; lane < LANES; lane++) {
      const int32_t *point = points + 2 * MIN(first + lane, count - 1);
      for (long i = 0; i < 9; i++) {
        const uint8_t *row = pixels + MIN(MAX(point[1] + i - 4, 0), h - 1) * w;
        UNROLL for (long j = 0; j < 9; j++) ((float *)&grey[i][j])[lane] = row[MIN(MAX(point[0] + j - 4, 0), w - 1)];
      }
    }
    for (long i = 0; i < 7; i++)
      for (long j = 0; j < 7; j++) {
        vec falling = grey[i + 2][j + 2] - grey[i][j], rising = grey[i][j + 2] - grey[i + 2][j];
        vec dx = falling + rising + 2 * (grey[i + 1][j + 2] - grey[i + 1][j]);
        vec dy = falling - rising + 2 * (grey[i + 2][j + 1] - grey[i][j + 1]);
        xx[i][j] = dx * dx, xy[i][j] = dx * dy, yy[i][j] = dy * dy;
      }
    ivec place = {0};
    for (int32_t k = 0; k < 25; k++) {
      vec a = splat(0), b = splat(0), c = splat(0);
      UNROLL for (int n = 0; n < 9; n++) {
        long i = k / 5 + n / 3, j = k % 5 + n % 3;
        a += xx[i][j], b += xy[i][j], c += yy[i][j];
      }
      vec strength = a + c - vsqrt((a - c) * (a - c) + 4 * b * b);
      ivec better = strength > best;
      best = vmax(best, strength), place = (better & k) | (~better & place);
    }
    for (long lane = 0, i = first; lane < LANES && i < count; lane++, i++)
      points[2 * i] += place[lane] % 5 - 2, points[2 * i + 1] += place[lane] / 5 - 2;
  }
}

// Neighbours' positions (x, y) and their partners' (u, v), in radii from the query and from its first guess.
typedef struct {
  float x[MOST_NEIGHBOURS + LANES], y[MOST_NEIGHBOURS + LANES], u[MOST_NEIGHBOURS + LANES], v[MOST_NEIGHBOURS + LANES];
  long count;
} Neighbours;

// Reweighted least squares for (u, v) = map * (x, y) + shift. Returns how many neighbours agree.
static float fit_affine(const Neighbours *n, int anchored, float *map, float *shift) {
  static const float tolerances[] = {0.5f, 0.1f, 0.02f, 0.01f};  // squared, in radii
  float agreeing = 0;
  for (int round = 0; round < 4; round++) {
    enum { W, X, Y, U, V, XX, XY, YY, UX, UY, VX, VY, AGREE, SUMS };
    vec sums[16] = {0};
    for (long k = 0; k < n->count; k += LANES) {
      vec x = AT(n->x + k), y = AT(n->y + k), u = AT(n->u + k), v = AT(n->v + k);
      vec a = u - map[0] * x - map[1] * y - shift[0], b = v - map[2] * x - map[3] * y - shift[1];
      vec w = pick(lane_numbers() < (float)(n->count - k), tolerances[round] / (tolerances[round] + a * a + b * b), splat(0));
      sums[AGREE] += pick(w > 0.5f, splat(1), splat(0));
      w *= w;
      vec terms[AGREE] = {splat(1), x, y, u, v, x * x, x * y, y * y, u * x, u * y, v * x, v * y};
      UNROLL for (int i = 0; i < AGREE; i++) sums[i] += w * terms[i];
    }
    float s[16];
    vtotals(sums, s, SUMS);
    float per = anchored ? 0 : 1 / (s[W] + 1e-6f), x = s[X] * per, y = s[Y] * per;
    const float stiffness = 0.02f;  // keeps the last map where neighbours lie on a line
    float xx = s[XX] - s[X] * x + stiffness, xy = s[XY] - s[X] * y, yy = s[YY] - s[Y] * y + stiffness;
    for (int i = 0; i < 2; i++) {
      float by_x = s[UX + 2 * i] - s[U + i] * x + stiffness * map[2 * i];
      float by_y = s[UY + 2 * i] - s[U + i] * y + stiffness * map[2 * i + 1];
      map[2 * i] = (by_x * yy - by_y * xy) / (xx * yy - xy * xy);
      map[2 * i + 1] = (by_y * xx - by_x * xy) / (xx * yy - xy * xy);
      shift[i] = s[U + i] * per - map[2 * i] * x - map[2 * i + 1] * y;
    }
    agreeing = s[AGREE];
  }
  return agreeing;
}

// matches: x0, y0, x1 and y1 as four rows of `padded` floats, a multiple of 16; the padding lies far away.
// With `anchored`, query i is match i, and its map passes through it. out: [queries, 7]: map, flow, support.
void wam_local_affines(const float *matches /* [4, padded] */, const float *at /* [queries, 2] */,
                       float *out /* [queries, 7] */, long padded, long queries, double radius, long anchored,
                       long threads) {
  const float *x0 = matches, *y0 = x0 + padded, *x1 = y0 + padded, *y1 = x1 + padded, r = radius, per = 1 / r;
#pragma omp parallel for num_threads(threads)
  for (long i = 0; i < queries; i++) {
    Neighbours n = {.count = 0};
    float x = at[2 * i], y = at[2 * i + 1], guess[2] = {x, y};
    for (long first = 0; first < padded && n.count < MOST_NEIGHBOURS; first += LANES) {
      vec dx = (AT(x0 + first) - x) * per, dy = (AT(y0 + first) - y) * per, distance = dx * dx + dy * dy;
      for (unsigned near = bits(distance < 1); near; near &= near - 1) {
        long j = first + __builtin_ctz(near);
        n.x[n.count] = (x0[j] - x) * per, n.y[n.count] = (y0[j] - y) * per, n.u[n.count] = x1[j] * per, n.v[n.count] = y1[j] * per;
        n.count += !(anchored && i == j);
      }
    }
    float most = -1;
    for (long k = 0; k < n.count && !anchored; k++) {  // start from the flow that most neighbours share
      float u = n.u[k] - n.x[k], v = n.v[k] - n.y[k];
      vec votes = splat(0);
      for (long j = 0; j < n.count; j += LANES) {
        vec du = AT(n.u + j) - AT(n.x + j) - u, dv = AT(n.v + j) - AT(n.y + j) - v;
        votes += pick(lane_numbers() < (float)(n.count - j), 1 / (0.05f + du * du + dv * dv), splat(0));
      }
      if (vsum(votes) > most) most = vsum(votes), guess[0] = u * r, guess[1] = v * r;
    }
    if (anchored) guess[0] = x1[i], guess[1] = y1[i];
    for (long k = 0; k < n.count; k++) n.u[k] -= guess[0] * per, n.v[k] -= guess[1] * per;
    float map[4] = {1, 0, 0, 1}, shift[2] = {0, 0}, support = fit_affine(&n, anchored, map, shift);
    memcpy(out + 7 * i, map, sizeof map);
    out[7 * i + 4] = guess[0] + r * shift[0] - x, out[7 * i + 5] = guess[1] + r * shift[1] - y;
    out[7 * i + 6] = support;
  }
}
