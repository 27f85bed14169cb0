// Fine matching, fused: windows in, the best token pair out. Each lane holds another match, so every weight is a
// scalar and nothing is summed across lanes. Tokens are [50, channels] vectors.
#include "vector.h"

#define TOKENS 25
#define BOTH 50
#define GROUP (LANES == 16 ? 4 : 2)  // with five, it fills the registers

// A linear layer along one axis of the tokens: `along` and `beside` are that axis's stride and the other's.
INLINE void mix(const vec *in, vec *out, const float *weight, const float *bias, long size, long along, long others,
                long beside, const int outputs, const int columns, const int gelu, const int add) {
  for (long column = 0; column < others; column += columns)
    for (long o = 0; o < size; o += outputs) {
      vec sum[5][5];
#define EACH UNROLL for (int i = 0; i < outputs; i++) UNROLL for (int j = 0; j < columns; j++)
      EACH sum[i][j] = splat(bias ? bias[o + i] : 0);
      for (long k = 0; k < size; k++) EACH sum[i][j] += weight[(o + i) * size + k] * in[k * along + (column + j) * beside];
      EACH {
        vec *to = out + (o + i) * along + (column + j) * beside;
        if (gelu) sum[i][j] = vgelu(sum[i][j]);
        if (add) sum[i][j] += *to;
        *to = sum[i][j];
      }
#undef EACH
    }
}

static void norm_gelu(vec *x, const float *weight, const float *bias, long channels) {
  for (long t = 0; t < BOTH; t++, x += channels) {
    vec mean = splat(0), variance = splat(0);
    for (long c = 0; c < channels; c++) mean += x[c] * (1.f / channels);
    for (long c = 0; c < channels; c++) variance += (x[c] - mean) * (x[c] - mean);
    vec scale = 1 / vsqrt(variance * (1.f / channels) + 1e-5f);
    for (long c = 0; c < channels; c++) x[c] = vgelu((x[c] - mean) * scale * weight[c] + bias[c]);
  }
}

// Returns the parameters that follow this layer's.
static const float *mixer_layer(vec *tokens, vec *hidden, const float *p, long c) {
  const float *second = p + BOTH * BOTH + BOTH, *third = second + BOTH * BOTH + BOTH;
  const float *norm = third + c * c + c, *fourth = norm + 2 * c;
  mix(tokens, hidden, p, p + BOTH * BOTH, BOTH, c, c, 1, 5, GROUP, 1, 0);
  mix(hidden, tokens, second, second + BOTH * BOTH, BOTH, c, c, 1, 5, GROUP, 0, 1);
  mix(tokens, hidden, third, third + c * c, c, 1, BOTH, c, GROUP, 5, 0, 0);
  norm_gelu(hidden, norm, norm + c, c);
  mix(hidden, tokens, fourth, fourth + c * c, c, 1, BOTH, c, GROUP, 5, 0, 1);
  return fourth + c * c + c;
}

// The largest entry of the dual softmax, and its place u * 25 + v.
static vec best_pair(const vec *projected, vec *scores, long channels, float scale, ivec *place) {
  for (long u = 0; u < TOKENS; u++)
    for (long v = 0; v < TOKENS; v += 5) {
      vec sum[5] = {0};
      for (long c = 0; c < channels; c++)
        UNROLL for (int j = 0; j < 5; j++) sum[j] += projected[u * channels + c] * projected[(TOKENS + v + j) * channels + c];
      UNROLL for (int j = 0; j < 5; j++) scores[u * TOKENS + v + j] = sum[j] * scale;
    }
  vec log_sums[2][TOKENS];
  for (int axis = 0; axis < 2; axis++)
    for (long i = 0, step = axis ? TOKENS : 1; i < TOKENS; i++) {
      const vec *line = scores + (axis ? i : i * TOKENS);
      vec top = line[0], sum = splat(0);
      for (long k = 1; k < TOKENS; k++) top = vmax(top, line[k * step]);
      for (long k = 0; k < TOKENS; k++) sum += vexp(line[k * step] - top);
      log_sums[axis][i] = top + vlog(sum);
    }
  vec best = splat(-INFINITY);
  for (int32_t k = 0; k < TOKENS * TOKENS; k++) {
    vec log_probability = 2 * scores[k] - log_sums[0][k / TOKENS] - log_sums[1][k % TOKENS];
    ivec better = log_probability > best;
    best = vmax(best, log_probability), *place = (better & k) | (~better & *place);
  }
  return vexp(best);
}

// Lays one cell's window into one lane of 25 tokens.
INLINE void load_window(const float *map, long width, long cell, long channels, float *lane) {
  long centre = 4 * (cell / (width / 4) * width + cell % (width / 4));
  for (long t = 0; t < TOKENS; t++, lane += channels * LANES) {
    const float *from = map + (centre + (t / 5 - 2) * width + t % 5 - 2) * channels;
    for (long c = 0; c < channels; c += 16) UNROLL for (int j = 0; j < 16; j++) lane[(c + j) * LANES] = from[c + j];
  }
}

// parameters: the mixer's, layer by layer in their order of definition, then in_proj. Gives pair, probability and chosen.
int wam_fine_matching(const float *map0 /* [highest(cells[:, 0]) / (width0 / 4) * 4 + 3, width0, channels] */,
                      const float *map1 /* [highest(cells[:, 1]) / (width1 / 4) * 4 + 3, width1, channels] */,
                      const int64_t *cells /* [count, 2] */,
                      const float *parameters /* [layers * (2 * 51 * 50 + 2 * channels * (channels + 2)) + channels * channels] */,
                      int64_t *pair /* [count, 2] */, float *probability /* [count] */,
                      float *chosen /* [count, 2, channels] */, long width0, long width1, long count, long channels,
                      long layers, double scale, long threads) {
  const long room = 2 * BOTH * channels + TOKENS * TOKENS;
  SCRATCH(vec, all_tokens, threads * room);
#pragma omp parallel num_threads(threads)
  {
    vec *tokens = all_tokens + omp_get_thread_num() * room, *hidden = tokens + BOTH * channels;
#pragma omp for schedule(dynamic)
    for (long first = 0; first < count; first += LANES) {
      for (long lane = 0; lane < LANES; lane++) {
        const int64_t *own = cells + 2 * MIN(first + lane, count - 1);
        load_window(map0, width0, own[0], channels, (float *)tokens + lane);
        load_window(map1, width1, own[1], channels, (float *)(tokens + TOKENS * channels) + lane);
      }
      const float *p = parameters;
      for (long layer = 0; layer < layers; layer++) p = mixer_layer(tokens, hidden, p, channels);
      mix(tokens, hidden, p, 0, channels, 1, BOTH, channels, GROUP, 5, 0, 0);
      ivec place = {0};
      vec best = best_pair(hidden, hidden + BOTH * channels, channels, scale, &place);
      for (long lane = 0, i = first; lane < LANES && i < count; lane++, i++) {
        pair[2 * i] = place[lane] / TOKENS, pair[2 * i + 1] = place[lane] % TOKENS, probability[i] = best[lane];
        for (long c = 0; c < channels; c++) {
          chosen[2 * i * channels + c] = tokens[pair[2 * i] * channels + c][lane];
          chosen[(2 * i + 1) * channels + c] = tokens[(TOKENS + pair[2 * i + 1]) * channels + c][lane];
        }
      }
    }
  }
  return DONE;
}
