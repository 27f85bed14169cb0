// Anchor cross attention's two ends on one image: cells into anchors, and the anchors' news back into cells.
// A window is 2x2 blocks of 4x4 cells, listed block by block, and one begins at every block that has room.
#include "layers.h"

#define CELLS 64
#define MOMENTS 6
#define TINY_MASS 64e-6f
#define EACH_CHANNEL for (long c = 0; c < s.channels; c += LANES)
#define EACH_CELL for (long i = 0; i < CELLS; i += LANES)

INLINE long windows_along(long cells) { return (cells + 3) / 4 - 1; }
INLINE long row_in_window(long cell) { return cell / 32 * 4 + cell / 4 % 4; }
INLINE long column_in_window(long cell) { return cell / 16 % 2 * 4 + cell % 4; }

// Where a cell of the image lies in the windows that contain it, as window * CELLS + cell. Returns how many do.
INLINE int places_of(Shape s, long row, long column, long places[4]) {
  int count = 0;
  for (long block = 0; block < 4; block++) {
    long top = row / 4 - block / 2, left = column / 4 - block % 2;
    if (top >= 0 && left >= 0 && top < windows_along(s.h) && left < windows_along(s.w))
      places[count++] = (top * windows_along(s.w) + left) * CELLS + block * 16 + row % 4 * 4 + column % 4;
  }
  return count;
}

// Copies a window less its mean, with zeros past the image's edge. scale: the inverse standard deviations.
static void centre_window(const float *x, Shape s, long window, float *cells, float *valid, float *mean,
                          float *scale) {
  long top = window / windows_along(s.w) * 4, left = window % windows_along(s.w) * 4;
  float share = 1.f / (MIN(8, s.h - top) * MIN(8, s.w - left));
  for (long i = 0; i < CELLS; i++) {
    long row = top + row_in_window(i), column = left + column_in_window(i);
    valid[i] = row < s.h && column < s.w;
    EACH_CHANNEL AT(cells + i * s.channels + c) = valid[i] ? AT(x + (row * s.w + column) * s.channels + c) : splat(0);
  }
  EACH_CHANNEL {
    vec sum = splat(0), squares = splat(0);
    for (long i = 0; i < CELLS; i++) sum += AT(cells + i * s.channels + c);
    for (long i = 0; i < CELLS; i++) {
      vec centred = AT(cells + i * s.channels + c) -= sum * share * valid[i];
      squares += centred * centred;
    }
    AT(mean + c) = sum * share, AT(scale + c) = 1 / vsqrt(squares * share + 1e-5f);
  }
}

// assignment: [anchors, CELLS], each valid cell's softmax over the anchors.
static void assign(const float *cells, const float *valid, const float *scale, const float *directions, Shape s,
                   long anchors, float *assignment, float *entropy) {
  for (long k = 0; k < anchors; k++)
    EACH_CELL {
      vec parts[LANES] = {0};
      EACH_CHANNEL {
        vec direction = AT(directions + k * s.channels + c) * AT(scale + c);
        UNROLL for (int j = 0; j < LANES; j++) parts[j] += AT(cells + (i + j) * s.channels + c) * direction;
      }
      AT(assignment + k * CELLS + i) = vsums(parts);
    }
  EACH_CELL {
    vec top = AT(assignment + i), total = splat(0);
    for (long k = 1; k < anchors; k++) top = vmax(top, AT(assignment + k * CELLS + i));
    for (long k = 0; k < anchors; k++) total += AT(assignment + k * CELLS + i) = vexp(AT(assignment + k * CELLS + i) - top);
    AT(entropy + i) = splat(0);
    for (long k = 0; k < anchors; k++) {
      vec share = AT(assignment + k * CELLS + i) *= AT(valid + i) / total;
      AT(entropy + i) -= share * vlog(share + 1e-6f);
    }
  }
}

// One anchor's raw pool, its standardised pool, and its centre, spread and mass. powers: [MOMENTS, CELLS].
static void describe(const float *cells, const float *mean, const float *scale, const float *shares,
                     const float *powers, Shape s, float *pools, float *moments) {
  float sums[MOMENTS];
  for (long m = 0; m < MOMENTS; m++) {
    vec sum = splat(0);
    EACH_CELL sum += AT(shares + i) * AT(powers + m * CELLS + i);
    sums[m] = vsum(sum);
  }
  EACH_CHANNEL {
    vec sum = splat(0);
    for (long i = 0; i < CELLS; i++) sum += shares[i] * AT(cells + i * s.channels + c);
    AT(pools + c) = (sum + sums[0] * AT(mean + c)) / MAX(sums[0], TINY_MASS);
    AT(pools + s.channels + c) = sum * AT(scale + c) / MAX(sums[0], TINY_MASS);
  }
  float mass = sums[0] + 1e-6f, a = sums[1] / mass, b = sums[2] / mass, twice = 2 - sums[0] / mass;
  moments[0] = a, moments[1] = b, moments[2] = sums[3] / mass - twice * a * a;
  moments[3] = sums[4] / mass - twice * b * b, moments[4] = sums[5] / mass - twice * a * b, moments[5] = logf(mass);
}

// The directions are divided by the temperature. Gives pools, moments and spread for each window.
int wam_gather_anchors(const float *x /* [h, w, channels] */, const float *directions /* [anchors, channels] */,
                       const float *positions /* [8, 8, 2] */,
                       float *pools /* [(h - 1) / 4, (w - 1) / 4, anchors, 2 * channels] */,
                       float *moments /* [(h - 1) / 4, (w - 1) / 4, anchors, 6] */,
                       float *spread /* [(h - 1) / 4, (w - 1) / 4, 64, anchors] */, long h, long w, long channels,
                       long anchors, double overlap_scale, double overlap_bias, long threads) {
  Shape s = {h, w, channels};
  long windows = windows_along(h) * windows_along(w);
  float powers[MOMENTS * CELLS];
  SCRATCH(float, weights, windows * CELLS);
  SCRATCH(float, all_cells, threads * CELLS * channels);
  for (long i = 0; i < CELLS; i++) {
    const float *at = positions + 2 * (8 * row_in_window(i) + column_in_window(i));
    float own[MOMENTS] = {1, at[0], at[1], at[0] * at[0], at[1] * at[1], at[0] * at[1]};
    for (long m = 0; m < MOMENTS; m++) powers[m * CELLS + i] = own[m];
  }
#pragma omp parallel num_threads(threads)
  {
    float *cells = all_cells + omp_get_thread_num() * CELLS * channels;
    float valid[CELLS], entropy[CELLS], assignment[anchors * CELLS], mean[channels], scale[channels];
#pragma omp for schedule(static)
    for (long window = 0; window < windows; window++) {
      centre_window(x, s, window, cells, valid, mean, scale);
      assign(cells, valid, scale, directions, s, anchors, assignment, entropy);
      EACH_CELL AT(weights + window * CELLS + i) = vsigmoid((float)overlap_scale * AT(entropy + i) + (float)overlap_bias);
      for (long k = 0, anchor = window * anchors; k < anchors; k++, anchor++) {
        describe(cells, mean, scale, assignment + k * CELLS, powers, s, pools + anchor * 2 * channels,
                 moments + anchor * MOMENTS);
        for (long i = 0; i < CELLS; i++) spread[(window * CELLS + i) * anchors + k] = assignment[k * CELLS + i];
      }
    }
#pragma omp for schedule(static) nowait
    for (long row = 0; row < h; row++)
      for (long column = 0; column < w; column++) {
        long places[4], count = places_of(s, row, column, places);
        float total = 0;
        for (long p = 0; p < count; p++) total += weights[places[p]];
        for (long p = 0; p < count; p++)
          for (long k = 0; k < anchors; k++) spread[places[p] * anchors + k] *= weights[places[p]] / MAX(total, 1e-6f);
      }
  }
  return DONE;
}

// y = x + each cell's blend, by spread, of the updates.
void wam_scatter_anchors(const float *x /* [h, w, channels] */,
                         const float *spread /* [(h - 1) / 4, (w - 1) / 4, 64, anchors] */,
                         const float *updates /* [(h - 1) / 4, (w - 1) / 4, anchors, channels] */,
                         float *y /* [h, w, channels] */, long h, long w, long channels, long anchors, long threads) {
  Shape s = {h, w, channels};
#pragma omp parallel for num_threads(threads)
  for (long row = 0; row < h; row++)
    for (long column = 0; column < w; column++) {
      long places[4], count = places_of(s, row, column, places), at = (row * w + column) * channels;
      for (long first = 0; first < channels; first += 16) {
        vec sum[16 / LANES] = {0};
        for (long p = 0; p < count; p++) {
          const float *update = updates + places[p] / CELLS * anchors * channels + first;
          for (long k = 0; k < anchors; k++, update += channels)
            UNROLL for (int j = 0; j < 16 / LANES; j++) sum[j] += spread[places[p] * anchors + k] * AT(update + j * LANES);
        }
        UNROLL for (int j = 0; j < 16 / LANES; j++) AT(y + at + first + j * LANES) = AT(x + at + first + j * LANES) + sum[j];
      }
    }
}
