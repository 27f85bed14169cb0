// One step of the selective scan's recurrence, for a vector of channels.
#pragma once
#include "vector.h"

// Moves the states, which lie `band` apart, and gives `output` with their share added. A state n fades by
// 2^(exponent * decay[n * channels]). history, if not null, gets the new states, `channels` apart.
INLINE vec advance_states(float *state, long band, const float *decay, long channels, long states, vec exponent,
                          vec drive, const float *b, const float *c, vec output, float *history) {
  for (long n = 0; n < states; n++) {
    vec next = AT(state + n * band) = vexp2(exponent * AT(decay + n * channels)) * AT(state + n * band) + drive * b[n];
    output += next * c[n];
    if (history) AT(history + n * channels) = next;
  }
  return output;
}
