// A Gaussian blur of 0.6 pixels over 3x3, mirrored at the edges, as OpenCV's is to the last bit.
#include "scratch.h"

#define SIDE 43  // of 256
#define MIDDLE (256 - 2 * SIDE)

int wam_smooth(const uint8_t *pixels /* [h, w] */, uint8_t *out /* [h, w] */, long h, long w) {
  SCRATCH(uint16_t, room, w + 2);
  uint16_t *restrict sums = room + 1;
  for (long y = 0; y < h; y++) {
    const uint8_t *restrict above = pixels + (y ? y - 1 : h > 1) * w, *restrict own = pixels + y * w;
    const uint8_t *restrict below = pixels + (y + 1 < h ? y + 1 : y - (h > 1)) * w;
    uint8_t *restrict row = out + y * w;
    for (long x = 0; x < w; x++) sums[x] = SIDE * (above[x] + below[x]) + MIDDLE * own[x];
    sums[-1] = sums[w > 1], sums[w] = sums[w > 1 ? w - 2 : 0];
    // High and low bytes apart, so that all of it fits in 16 bits.
    for (long x = 0; x < w; x++) {
      uint16_t high = SIDE * ((sums[x - 1] >> 8) + (sums[x + 1] >> 8)) + MIDDLE * (sums[x] >> 8);
      uint16_t low = SIDE * ((sums[x - 1] & 255) + (sums[x + 1] & 255)) + MIDDLE * (sums[x] & 255);
      row[x] = (uint16_t)(high + (low >> 8) + 128) >> 8;
    }
  }
  return DONE;
}
