// Sparse optical flow on one level of a pyramid (Lucas and Kanade 1981; Bouguet 2001).
#include "sampling.h"

#define REACH 5
#define SIDE (2 * REACH + 1)
#define MIDDLE (REACH + 1)  // a spare column on the left, for the gradient
#define STEPS 10
#define SETTLED_PX 0.1f
#define LEAST_GRADIENT 0.1f  // squared grey levels a pixel, in the window's weakest direction

// Scharr's derivative of the samples `along` apart, smoothed over those `across` apart.
INLINE vec derivative(const float *at, int along, int across) {
  vec sides = AT(at + along - across) - AT(at - along - across) + AT(at + along + across) - AT(at - along + across);
  return (3 * sides + 10 * (AT(at + along) - AT(at - along))) * (1.f / 32);
}

INLINE int near_image(Image image, float x, float y) {
  return x > -REACH && y > -REACH && x < image.w + REACH && y < image.h + REACH;
}

// start and end: [count, 2], in pixels `shrink` times smaller than these images'. Moves `end` from its guess.
// The first image is multiplied by `gain`. found: [count], whether the window has texture and stayed in the image.
void wam_follow(const uint8_t *pixels0, const uint8_t *pixels1, const float *start, float *end, uint8_t *found,
                long h0, long w0, long h1, long w1, long count, float shrink, float gain) {
  Image first = {pixels0, h0, w0}, second = {pixels1, h1, w1};
  float padded[ROW * (SIDE + 4)] = {0}, *patch = padded + 2 * ROW, dx[ROW * SIDE], dy[ROW * SIDE], seen[ROW * SIDE];
  for (long i = 0; i < count; i++) {
    float x = start[2 * i] / shrink, y = start[2 * i + 1] / shrink;
    if (!(found[i] = near_image(first, x, y))) continue;
    sample_upright(first, x, y, MIDDLE, REACH + 1, patch - ROW);
    for (int k = 0; k < ROW * SIDE; k += LANES) {
      vec inside = pick(vabs(lane_numbers() + (float)(k % ROW - MIDDLE)) <= REACH, splat(gain), splat(0));
      AT(dx + k) = inside * derivative(patch + k, 1, ROW), AT(dy + k) = inside * derivative(patch + k, ROW, 1);
    }
    float xx = patch_dot(dx, dx, SIDE), xy = patch_dot(dx, dy, SIDE), yy = patch_dot(dy, dy, SIDE);
    float weakest = (xx + yy - sqrtf((xx - yy) * (xx - yy) + 4 * xy * xy)) / 2, inverse = 1 / (xx * yy - xy * xy);
    if (!(found[i] = weakest > LEAST_GRADIENT * SIDE * SIDE)) continue;
    float last[2] = {0, 0};
    x = end[2 * i] / shrink, y = end[2 * i + 1] / shrink;
    for (int step = 0; step < STEPS && (found[i] = near_image(second, x, y)); step++) {
      sample_upright(second, x, y, MIDDLE, REACH, seen);
      for (int k = 0; k < ROW * SIDE; k += LANES) AT(seen + k) -= gain * AT(patch + k);
      float bx = patch_dot(seen, dx, SIDE), by = patch_dot(seen, dy, SIDE);
      float u = inverse * (xy * by - yy * bx), v = inverse * (xy * bx - xx * by);
      int swings = step && fabsf(u + last[0]) < 0.01f && fabsf(v + last[1]) < 0.01f;
      x += swings ? u / 2 : u, y += swings ? v / 2 : v, last[0] = u, last[1] = v;
      if (swings || u * u + v * v <= SETTLED_PX * SETTLED_PX) break;
    }
    end[2 * i] = x * shrink, end[2 * i + 1] = y * shrink;
  }
}
