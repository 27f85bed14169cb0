// Each row's and column's best partner in the similarity a b^T, which is never stored beyond one tile.
#include "integer_product.h"
#include "layers.h"

#define BLOCK 48
#define LOWEST -1e30f

// A running softmax in each lane: sum = the sum of exp(score - best), or of exp(score - rival) if there is one.
typedef struct {
  vec best, sum;
  ivec index;
} Running;

INLINE void note_best(Running *r, vec score, ivec index) {
  ivec better = score > r->best;
  r->best = vmax(score, r->best), r->index = (better & index) | (~better & r->index);
}

INLINE void add_without_rival(Running *r, vec score, ivec index) {
  vec gap = vexp(-vabs(score - r->best));
  r->sum = pick(score > r->best, r->sum * gap + 1, r->sum + gap);
  note_best(r, score, index);
}

// With a rival, the scores come as odds against it, and those below `least` can never be a match.
INLINE void absorb(const float *scores, Running *rows, Running *columns, long row, long count, long column,
                   const int vectors, float least, const int has_rival) {
  vec down[PANEL_VECTORS] = {0};
  for (long i = 0; i < count; i++) {
    const float *own = scores + i * PANEL;
    vec across = splat(0);
    if (has_rival) {
      UNROLL for (int j = 0; j < vectors; j++) across += AT(own + j * LANES), down[j] += AT(own + j * LANES);
      rows[i].sum += across;
      if (!any_above(across, splat(least))) continue;
    }
    UNROLL for (int j = 0; j < vectors; j++) {
      ivec own_columns = TO_INTEGERS(lane_numbers()) + (int32_t)(column + j * LANES), own_row = (ivec){0} + (int32_t)(row + i);
      (has_rival ? note_best : add_without_rival)(rows + i, AT(own + j * LANES), own_columns);
      (has_rival ? note_best : add_without_rival)(columns + j, AT(own + j * LANES), own_row);
    }
  }
  if (has_rival) UNROLL for (int j = 0; j < vectors; j++) columns[j].sum += down[j];
}

// Joins `count` lanes that lie `step` floats apart. Ties take the lowest index.
static void conclude(const Running *r, long lane, long step, long count, int has_rival, int64_t *index,
                     float *probability) {
  const float *best = (const float *)&r->best + lane, *sum = (const float *)&r->sum + lane;
  const int32_t *indices = (const int32_t *)&r->index + lane;
  long top = 0;
  for (long k = step; k < count * step; k += step)
    if (best[k] > best[top] || (best[k] == best[top] && indices[k] < indices[top])) top = k;
  float total = has_rival;
  for (long k = 0; k < count * step; k += step) total += has_rival ? sum[k] : sum[k] * expf(best[k] - best[top]);
  *index = indices[top], *probability = (has_rival ? MAX(best[top], 0) : 1) / total;
}

// index and probability list the rows first.
// With a rival, probabilities under `threshold` may come out lower, with any index.
int wam_best_partners(const float *a /* [m, k] */, const float *b /* [(n + 63) / 64 * 64, k] */,
                      int64_t *index /* [m + n] */, float *probability /* [m + n] */, long m, long n, long k,
                      long has_rival, double rival, double threshold, long threads) {
  long padded = (n + 63) / 64 * 64, vectors = padded / LANES;
  SCRATCH(float, panels, k * padded);
  SCRATCH(float, bias, padded);
  SCRATCH(Running, all_columns, threads * vectors);
  // Weights with a rival are our own, and need not repeat the authors' numbers to the last bit.
  const int integers = HAS_INTEGER_PRODUCT && has_rival && k % 16 == 0, vnni = has_vnni();
  ZEROED(int32_t, a_pairs, integers * (m + BLOCK) * k / 2);
  SCRATCH(int32_t, b_pairs, integers * padded * k / 2);
  const float unit = integers ? quantise(a, a_pairs, m, k) * quantise(b, b_pairs, padded, k) : 0;
  const long depth = integers ? k / 2 : k;
  const Running fresh = {.best = splat(LOWEST)};
  for (long j = 0; j < padded; j++) bias[j] = j < n ? -rival : LOWEST;
  for (long j = 0; j < threads * vectors; j++) all_columns[j] = fresh;
#pragma omp parallel num_threads(threads)
  {
    Running rows[BLOCK], *columns = all_columns + omp_get_thread_num() * vectors;
    float scores[BLOCK * PANEL] ALIGNED;
#pragma omp for
    for (long j = 0; j < padded; j += PANEL) pack_panel(integers ? (float *)b_pairs : b, 1, depth, depth, padded, j, panels);
#pragma omp for schedule(static)
    for (long row = 0; row < m; row += BLOCK) {
      long count = MIN(BLOCK, m - row);
      for (long i = 0; i < count; i++) rows[i] = fresh;
      for (long j = 0; j < n; j += PANEL) {
        Product p = {.a = a + row * k, .b = panels + j * k, .bias = bias + j, .c = scores, .a_row = k, .a_k = 1,
                     .b_k = PANEL, .c_row = PANEL, .segments = 1, .k = k, .activation = has_rival ? EXP : IDENTITY};
        if (integers)
          integer_odds(a_pairs + row * depth, (int32_t *)panels + j * depth, bias + j, scores, count, depth, unit, vnni);
        else
          multiply_panel(&p, 0, count, PANEL);
        if (has_rival)
          absorb(scores, rows, columns + j / LANES, row, count, j, PANEL_VECTORS, threshold, 1);
        else
          absorb(scores, rows, columns + j / LANES, row, count, j, PANEL_VECTORS, 0, 0);
      }
      for (long i = 0; i < count; i++) conclude(rows + i, 0, 1, LANES, has_rival, index + row + i, probability + row + i);
    }
#pragma omp for
    for (long j = 0; j < n; j++)
      conclude(all_columns + j / LANES, j % LANES, 3 * padded, threads, has_rival, index + m + j, probability + m + j);
  }
  return DONE;
}

// Where each of two matched cells lies among the other's 3x3 neighbours, by their softmax, in cells.
// a and b are maps that are width0 and width1 cells wide. The cells lie off their borders.
void wam_cell_offsets(const float *a /* [highest(cells[:, 0]) + width0 + 2, k] */,
                      const float *b /* [highest(cells[:, 1]) + width1 + 2, k] */,
                      const int64_t *cells /* [count, 2] */, float *offsets /* [count, 2, 2] */, long width0,
                      long width1, long k, long count) {
  for (long side = 0; side < 2; side++)
    for (long first = 0; first < count; first += LANES) {
      const float *own = side ? b : a, *other = side ? a : b;
      vec scores[9], top = splat(LOWEST), total = splat(0), x = splat(0), y = splat(0);
      for (long n = 0; n < 9; n++) {
        vec parts[LANES] = {0};
        for (long lane = 0; lane < MIN(LANES, count - first); lane++) {
          const int64_t *pair = cells + 2 * (first + lane);
          const float *near = own + (pair[side] + (n / 3 - 1) * (side ? width1 : width0) + n % 3 - 1) * k;
          for (long c = 0; c < k; c += LANES) parts[lane] += AT(near + c) * AT(other + pair[1 - side] * k + c);
        }
        top = vmax(top, scores[n] = vsums(parts));
      }
      for (long n = 0; n < 9; n++) {
        vec share = vexp(scores[n] - top);
        total += share, x += share * (float)(n % 3 - 1), y += share * (float)(n / 3 - 1);
      }
      for (long lane = 0; lane < MIN(LANES, count - first); lane++) {
        float *out = offsets + 4 * (first + lane) + 2 * side;
        out[0] = x[lane] / total[lane], out[1] = y[lane] / total[lane];
      }
    }
}
