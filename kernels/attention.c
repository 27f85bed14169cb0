// Scaled dot-product attention from one image's anchors to another's. Anchor k meets only anchors k.
#include "layers.h"

#define QUERIES 24  // whose scores are held at once

static void softmax(float *scores, long count, long padded, float scale) {
  vec top = splat(-INFINITY), total = splat(0);
  for (long j = count; j < padded; j++) scores[j] = -INFINITY;
  for (long j = 0; j < padded; j += LANES) top = vmax(top, AT(scores + j));
  float highest = top[0];
  for (int lane = 1; lane < LANES; lane++) highest = MAX(highest, top[lane]);
  for (long j = 0; j < padded; j += LANES) total += AT(scores + j) = vexp((AT(scores + j) - highest) * scale);
  float share = 1 / vsum(total);
  for (long j = 0; j < padded; j += LANES) AT(scores + j) *= share;
}

// own and other hold the queries, keys and values.
int wam_attend(const float *own /* [m, anchors, 3, heads, depth] */,
               const float *other /* [n, anchors, 3, heads, depth] */, float *heard /* [m, anchors, heads, depth] */,
               long m, long n, long anchors, long heads, long depth, long threads) {
  const long width = heads * depth, stride = anchors * 3 * width, padded = (n + 15) / 16 * 16;
  SCRATCH(float, all, threads * (depth + QUERIES) * padded);
#pragma omp parallel for num_threads(threads)
  for (long group = 0; group < anchors * heads; group++) {
    const long anchor = group / heads, head = group % heads * depth, at = anchor * 3 * width + head;
    float *keys = all + omp_get_thread_num() * (depth + QUERIES) * padded, *scores = keys + depth * padded;
    memset(keys, 0, depth * padded * sizeof(float));
    for (long j = 0; j < n; j++)
      for (long c = 0; c < depth; c++) keys[c * padded + j] = other[j * stride + at + width + c];
    for (long first = 0; first < m; first += QUERIES) {
      long count = MIN(QUERIES, m - first);
      for (long j = 0; j < padded; j += PANEL) {
        Product p = {.a = own + first * stride + at, .b = keys + j, .c = scores + j, .a_row = stride, .a_k = 1,
                     .b_k = padded, .c_row = padded, .segments = 1, .k = depth};
        multiply_panel(&p, 0, count, MIN(PANEL, padded - j));
      }
      for (long i = 0; i < count; i++) softmax(scores + i * padded, n, padded, 1 / sqrtf(depth));
      for (long c = 0; c < depth; c += PANEL) {
        Product p = {.a = scores, .b = other + at + 2 * width + c, .c = heard + (first * anchors + anchor) * width + head + c,
                     .a_row = padded, .a_k = 1, .b_k = stride, .c_row = anchors * width, .segments = 1, .k = n};
        multiply_panel(&p, 0, count, MIN(PANEL, depth - c));
      }
    }
  }
  return DONE;
}
