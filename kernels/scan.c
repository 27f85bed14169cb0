// The selective scan, with softplus and the skip term fused. Channels are a multiple of 16.
#include "scan.h"

// The backward pass needs the history.
int wam_scan(const float *u /* [batch, length, channels] */, const float *step /* [batch, length, channels] */,
             const float *decay /* [states, channels] */, const float *b /* [batch, length, states] */,
             const float *c /* [batch, length, states] */, const float *skip /* [channels] */,
             float *y /* [batch, length, channels] */, float *history /* [batch, length, states, channels] or null */,
             long batch, long length, long channels, long states, long threads) {
  // A task walks a band of channels through time, so that independent recurrences hide each other's latency.
  long band = channels % (16 * threads) ? channels : channels / threads;
  SCRATCH(float, all_states, threads * states * band);
#pragma omp parallel for num_threads(threads) collapse(2)
  for (long sequence = 0; sequence < batch; sequence++)
    for (long first = 0; first < channels; first += band) {
      float *state = memset(all_states + omp_get_thread_num() * states * band, 0, states * band * sizeof(float));
      for (long t = sequence * length; t < (sequence + 1) * length; t++)
        for (long k = first; k < first + band; k += LANES) {
          vec input = AT(u + t * channels + k), delta = vsoftplus(AT(step + t * channels + k));
          AT(y + t * channels + k) =
              advance_states(state + k - first, band, decay + k, channels, states, delta * LOG2_E, delta * input, b + t * states,
                             c + t * states, AT(skip + k) * input, history ? history + t * states * channels + k : 0);
        }
    }
  return DONE;
}

// decay_gradient and skip_gradient start at zero.
int wam_scan_backward(const float *u /* [batch, length, channels] */, const float *step /* [batch, length, channels] */,
                      const float *decay /* [states, channels] */, const float *b /* [batch, length, states] */,
                      const float *c /* [batch, length, states] */, const float *skip /* [channels] */,
                      const float *history /* [batch, length, states, channels] */,
                      const float *gradient /* [batch, length, channels] */,
                      float *u_gradient /* [batch, length, channels] */,
                      float *step_gradient /* [batch, length, channels] */,
                      float *decay_gradient /* [batch, states, channels] */,
                      float *b_gradient /* [batch, length, states] */, float *c_gradient /* [batch, length, states] */,
                      float *skip_gradient /* [batch, channels] */, long batch, long length, long channels, long states,
                      long threads) {
  ZEROED(float, all_carried, batch * states * channels);
#pragma omp parallel for num_threads(threads)
  for (long sequence = 0; sequence < batch; sequence++) {
    float *carried = all_carried + sequence * states * channels;
    for (long t = (sequence + 1) * length - 1; t >= sequence * length; t--) {
      vec to_b[states], to_c[states];
      for (long n = 0; n < states; n++) to_b[n] = to_c[n] = splat(0);
      for (long k = 0; k < channels; k += LANES) {
        long at = t * channels + k;
        vec input = AT(u + at), delta = vsoftplus(AT(step + at)), g = AT(gradient + at);
        vec to_drive = splat(0), to_delta = splat(0);
        for (long n = 0; n < states; n++) {
          const float *state = history + (t * states + n) * channels + k;
          vec rate = AT(decay + n * channels + k);
          vec to_state = AT(carried + n * channels + k) + g * c[t * states + n];
          to_c[n] += g * AT(state);
          to_b[n] += to_state * delta * input;
          to_drive += to_state * b[t * states + n];
          AT(carried + n * channels + k) = to_state *= vexp(delta * rate);
          if (t == sequence * length) continue;
          vec to_exponent = to_state * AT(state - states * channels);
          to_delta += to_exponent * rate;
          AT(decay_gradient + (sequence * states + n) * channels + k) += to_exponent * delta;
        }
        AT(u_gradient + at) = to_drive * delta + g * AT(skip + k);
        AT(step_gradient + at) = (to_delta + to_drive * input) * vsigmoid(AT(step + at));
        AT(skip_gradient + sequence * channels + k) += g * input;
      }
      for (long n = 0; n < states; n++) {
        b_gradient[t * states + n] = vsum(to_b[n]);
        c_gradient[t * states + n] = vsum(to_c[n]);
      }
    }
  }
  return DONE;
}
