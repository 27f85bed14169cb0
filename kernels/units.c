// Whole depth images, from one unit to another in a single pass.
#include <math.h>
#include <stdint.h>

// The largest count means unknown, as zero does.
void wam_to_metres(const uint16_t *counts /* [count] */, float *metres /* [count] */, long count, float unit) {
  for (long i = 0; i < count; i++) metres[i] = (counts[i] == UINT16_MAX ? 0 : counts[i]) * unit;
}

void wam_to_millimetres(const float *metres /* [count] */, uint16_t *millimetres /* [count] */, long count) {
  for (long i = 0; i < count; i++) millimetres[i] = (int32_t)(metres[i] > 0 && metres[i] < 65.535f ? metres[i] * 1000 + 0.5f : 0);
}

void wam_within(const float *metres /* [count] */, float *kept /* [count] */, long count, float least, float most) {
  for (long i = 0; i < count; i++) kept[i] = metres[i] > least && metres[i] <= most ? metres[i] : NAN;
}
