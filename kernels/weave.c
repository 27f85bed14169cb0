// One of WovenMamba's two passes on one image: convolution, projections, and the scan along its lines.
#include "layers.h"
#include "scan.h"

typedef struct {
  const float *step_weight, *step_bias, *decay, *skip;  // [rank, channels], [channels], [states, channels], [channels]
  long channels, rank, states;
} Scan;

// Replaces u's channels [first, first + band) by the output. projected: the low-rank step, then b, then c.
INLINE void advance(const Scan *s, float *state, float *u, const float *projected, float extra_step, long first,
                    long band) {
  const float *b = projected + s->rank, *c = b + s->states;
  for (long k = first; k < first + band; k += LANES, state += LANES) {
    vec step = AT(s->step_bias + k) + extra_step;
    for (long r = 0; r < s->rank; r++) step += projected[r] * AT(s->step_weight + r * s->channels + k);
    vec delta = vsoftplus(step), input = AT(u + k);
    AT(u + k) = advance_states(state, band, s->decay + k, s->channels, s->states, delta, delta * input, b, c,
                               AT(s->skip + k) * input, 0);
  }
}

// A separator, with no input and a longer step, ends each row or, if `vertical`, column.
// The weights are laid out as in Scan, and decay is a logarithm to base 2.
int wam_weave(const float *x /* [h, w, channels] */, const float *taps /* [3, 3, channels] */,
              const float *conv_bias /* [channels] */,
              const float *projection /* [(rank + 2 * states + 15) / 16 * 16, channels] */,
              const float *step_weight /* [rank, channels] */, const float *step_bias /* [channels] */,
              const float *decay /* [states, channels] */, const float *skip /* [channels] */,
              float *y /* [h, w, channels] */, long h, long w, long channels, long rank, long states, long vertical,
              double separator_step, long threads) {
  Shape shape = {h, w, channels};
  const Linear project = {projection, 0, (rank + 2 * states + 15) / 16 * 16, channels};
  const Scan scan = {step_weight, step_bias, decay, skip, channels, rank, states};
  SCRATCH(float, projected, h * w * project.n);
  const long band = channels % (16 * threads) ? channels : channels / threads;
  const long lines = vertical ? w : h, length = vertical ? h : w, along = vertical ? w : 1, across = vertical ? 1 : w;
  const long longest = MAX(channels, project.n), room = states * band + longest;
  ZEROED(float, bands, channels / band * room);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for schedule(static)
    for (long row = 0; row < h; row++) {
      depthwise_row(x, taps, conv_bias, y + row * w * channels, shape, row, 3, 1);
      apply_linear(&project, y + row * w * channels, 0, projected + row * w * project.n, w, IDENTITY);
    }
#pragma omp for schedule(static) nowait
    for (long first = 0; first < channels; first += band) {
      float *state = bands + first / band * room, *nothing = state + states * band;
      for (long line = 0; line < lines; line++) {
        for (long t = 0, cell = line * across; t < length; t++, cell += along) {
          for (long k = first; k < first + band; k += 16) __builtin_prefetch(y + (cell + 4 * along) * channels + k, 1);
          __builtin_prefetch(projected + (cell + 4 * along) * project.n);
          advance(&scan, state, y + cell * channels, projected + cell * project.n, 0, first, band);
        }
        advance(&scan, state, nothing, nothing, separator_step, first, band);  // its output is zero too
      }
    }
  }
  return DONE;
}

// Multiplies y by the SiLU of gate. count is a multiple of 16.
void wam_gate(float *y /* [count] */, const float *gate /* [count] */, long count) {
  for (long i = 0; i < count; i += LANES) AT(y + i) *= AT(gate + i) * vsigmoid(AT(gate + i));
}
