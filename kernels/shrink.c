// Shrinks an 8-bit image: each new pixel is the mean of the area that it covers.
#include "vector.h"

// The shares of the old pixels in new pixel `index`, from the one that this returns on.
static long shares_of(long index, long size, long smaller, long taps, float *shares, long stride) {
  double zoom = (double)size / smaller, start = index * zoom;
  long first = MIN((long)start, size - taps);
  for (long k = 0; k < taps; k++) shares[k * stride] = fmax(fmin(first + k + 1, start + zoom) - fmax(first + k, start), 0) / zoom;
  return first;
}

// Each new pixel is the mean of four. An odd last row or column is dropped.
void wam_halve(const uint8_t *pixels /* [h, w] */, uint8_t *out /* [h / 2, w / 2] */, long h, long w) {
  for (long y = 0; y < h / 2; y++) {
    const uint8_t *restrict above = pixels + 2 * y * w, *restrict below = above + w;
    uint8_t *restrict row = out + y * (w / 2);
    for (long x = 0; x < w / 2; x++) row[x] = (above[2 * x] + above[2 * x + 1] + below[2 * x] + below[2 * x + 1] + 2) >> 2;
  }
}

// The new image is no larger either way.
int wam_shrink(const uint8_t *pixels /* [h, w] */, uint8_t *out /* [new_h, new_w] */, long h, long w, long new_h,
               long new_w) {
  long down = MIN((h + new_h - 1) / new_h + 1, h), across = MIN((w + new_w - 1) / new_w + 1, w);
  long padded = (new_w + LANES - 1) / LANES * LANES;
  ZEROED(float, line, w + 4 * LANES);
  SCRATCH(float, weights, across * padded);
  SCRATCH(float, shares, down);
  SCRATCH(float, sums, padded);
  SCRATCH(int32_t, firsts, padded);
  for (long x = 0; x < padded; x++) firsts[x] = shares_of(MIN(x, new_w - 1), w, new_w, across, weights + x, padded);
  for (long y = 0; y < new_h; y++) {
    const uint8_t *row = pixels + w * shares_of(y, h, new_h, down, shares, 1);
    for (long k = 0; k < down; k++, row += w)
      for (long x = 0; x < w; x++) line[x] = (k ? line[x] : 0) + shares[k] * row[x];
    for (long x = 0; x < padded; x += LANES) {
      ivec places = INTEGERS_AT(firsts + x) - firsts[x];
      vec sum = splat(0.5f), taken = {0};
      for (long k = 0; k < across; k++) {
        const float *from = line + firsts[x] + k;
        if (firsts[x + LANES - 1] - firsts[x] < 2 * LANES)
          taken = __builtin_shuffle(AT(from), AT(from + LANES), places);
        else
          UNROLL for (int lane = 0; lane < LANES; lane++) taken[lane] = from[places[lane]];
        sum += AT(weights + k * padded + x) * taken;
      }
      AT(sums + x) = sum;
    }
    for (long x = 0; x < new_w; x++) out[y * new_w + x] = (int32_t)sums[x];
  }
  return DONE;
}
