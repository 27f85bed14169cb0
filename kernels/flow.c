// Sparse optical flow on one level of a pyramid (Lucas and Kanade 1981; Bouguet 2001).
#include "median.h"
#include "sampling.h"

#define REACH 5
#define SIDE (2 * REACH + 1)
#define MIDDLE (REACH + 1)  // a spare column on the left, for the gradient
#define BORDER 16
#define STEPS 10
#define SETTLED_PX 0.1f
#define LEAST_GRADIENT 0.1f  // squared grey levels a pixel, in the window's weakest direction

// Scharr's derivative of the samples `along` apart, smoothed over those `across` apart.
INLINE vec derivative(const float *at, int along, int across) {
  vec sides = AT(at + along - across) - AT(at - along - across) + AT(at + along + across) - AT(at - along + across);
  return (3 * sides + 10 * (AT(at + along) - AT(at - along))) * (1.f / 32);
}

INLINE int near_image(Image padded, float x, float y) {
  return x > BORDER - REACH && y > BORDER - REACH && x < padded.w - BORDER + REACH && y < padded.h - BORDER + REACH;
}

// A copy with repeated edges, in `room`. On a small level most windows reach past the image, and
// sampling those is slow.
static Image padded_copy(const uint8_t *pixels, long h, long w, uint8_t *room) {
  Image padded = {room, h + 2 * BORDER, w + 2 * BORDER};
  for (long y = 0; y < padded.h; y++) {
    const uint8_t *from = pixels + MIN(MAX(y - BORDER, 0), h - 1) * w;
    uint8_t *to = room + y * padded.w;
    memset(to, from[0], BORDER), memcpy(to + BORDER, from, w), memset(to + BORDER + w, from[w - 1], BORDER);
  }
  return padded;
}

// start and end: [count, 2], in pixels `shrink` times smaller than these images'. Moves `end` from its guess.
// The first image is multiplied by `gain`. found: [count], whether the window has texture and stayed in the image.
int wam_follow(const uint8_t *pixels0 /* [h0, w0] */, const uint8_t *pixels1 /* [h1, w1] */,
               const float *start /* [count, 2] */, float *end /* [count, 2] */, uint8_t *found /* [count] */, long h0,
               long w0, long h1, long w1, long count, float shrink, float gain) {
  SCRATCH(uint8_t, room0, (h0 + 2 * BORDER) * (w0 + 2 * BORDER));
  SCRATCH(uint8_t, room1, (h1 + 2 * BORDER) * (w1 + 2 * BORDER));
  Image first = padded_copy(pixels0, h0, w0, room0), second = padded_copy(pixels1, h1, w1, room1);
  float rows[ROW * (SIDE + 4)] ALIGNED = {0}, *patch = rows + 2 * ROW;
  float dx[ROW * SIDE] ALIGNED, dy[ROW * SIDE] ALIGNED, seen[ROW * SIDE] ALIGNED;
  for (long i = 0; i < count; i++) {
    float x = start[2 * i] / shrink + BORDER, y = start[2 * i + 1] / shrink + BORDER;
    if (!(found[i] = near_image(first, x, y))) continue;
    sample_upright(first, x, y, MIDDLE, REACH + 1, patch - ROW);
    vec sums[3] = {0};
    for (int k = 0; k < ROW * SIDE; k += LANES) {
      vec inside = pick(vabs(lane_numbers() + (float)(k % ROW - MIDDLE)) <= REACH, splat(gain), splat(0));
      vec by_x = AT(dx + k) = inside * derivative(patch + k, 1, ROW), by_y = AT(dy + k) = inside * derivative(patch + k, ROW, 1);
      sums[0] += by_x * by_x, sums[1] += by_x * by_y, sums[2] += by_y * by_y;
    }
    float xx = vsum(sums[0]), xy = vsum(sums[1]), yy = vsum(sums[2]);
    float weakest = (xx + yy - sqrtf((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2, inverse = 1 / (xx * yy - xy * xy);
    if (!(found[i] = weakest > LEAST_GRADIENT * SIDE * SIDE)) continue;
    float last[2] = {0, 0};
    x = end[2 * i] / shrink + BORDER, y = end[2 * i + 1] / shrink + BORDER;
    for (int step = 0; step < STEPS && (found[i] = near_image(second, x, y)); step++) {
      sample_upright(second, x, y, MIDDLE, REACH, seen);
      sums[0] = sums[1] = splat(0);
      for (int k = 0; k < ROW * SIDE; k += LANES) {
        vec change = AT(seen + k) - gain * AT(patch + k);
        sums[0] += change * AT(dx + k), sums[1] += change * AT(dy + k);
      }
      float bx = vsum(sums[0]), by = vsum(sums[1]);
      float u = inverse * (xy * by - yy * bx), v = inverse * (xy * bx - xx * by);
      int swings = step && fabsf(u + last[0]) < 0.01f && fabsf(v + last[1]) < 0.01f;
      x += swings ? u / 2 : u, y += swings ? v / 2 : v, last[0] = u, last[1] = v;
      if (swings || u * u + v * v <= SETTLED_PX * SETTLED_PX) break;
    }
    end[2 * i] = (x - BORDER) * shrink, end[2 * i + 1] = (y - BORDER) * shrink;
  }
  return DONE;
}

// deviation: the median deviation of the logarithms of the points' gains, from their median. start and end are in pixels
// `shrink` times smaller than these images'. `dark` is added to both grey levels.
int wam_gain_deviation(const uint8_t *pixels0 /* [h0, w0] */, const uint8_t *pixels1 /* [h1, w1] */,
                       const float *start /* [count, 2] */, const float *end /* [count, 2] */,
                       double *deviation /* [1 if count and h0 > 1 < w0 and h1 > 1 < w1 else -1] */, long h0, long w0, long h1,
                       long w1, long count, float shrink, float dark) {
  SCRATCH(double, logs, count);
  for (long first = 0; first < count; first += LANES) {
    float places[4][LANES];
    for (long lane = 0; lane < LANES; lane++)
      for (long k = 0, i = MIN(first + lane, count - 1); k < 2; k++)
        places[k][lane] = start[2 * i + k] / shrink, places[2 + k][lane] = end[2 * i + k] / shrink;
    vec gains = vlog((anywhere((Image){pixels1, h1, w1}, AT(places[2]), AT(places[3])) + dark) /
                     (anywhere((Image){pixels0, h0, w0}, AT(places[0]), AT(places[1])) + dark));
    for (long lane = 0; lane < MIN(LANES, count - first); lane++) logs[first + lane] = gains[lane];
  }
  double middle = median(logs, count, 0);
  for (long i = 0; i < count; i++) logs[i] = fabs(logs[i] - middle);
  *deviation = median(logs, count, 0);
  return DONE;
}
