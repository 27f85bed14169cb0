// 3x3 convolution of one image by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 products give 16 pixels,
// where the direct way takes 144.
#include "layers.h"

#define BATCH 24  // tiles that are multiplied together
#define POINTS 36

// The three transforms along one axis. Strides count vectors.
INLINE void transform_taps(const vec *g, long from, vec *u, long to) {
  vec outer = g[0] + g[2 * from], even = g[0] * (1.f / 24) + g[2 * from] * (1.f / 6), odd = g[from] * (1.f / 12);
  u[0] = g[0] * 0.25f, u[to] = (outer + g[from]) * (-1.f / 6), u[2 * to] = (outer - g[from]) * (-1.f / 6);
  u[3 * to] = even + odd, u[4 * to] = even - odd, u[5 * to] = g[2 * from];
}

INLINE void transform_input(const vec *d, long from, vec *v, long to) {
  vec d0 = d[0], d1 = d[from], d2 = d[2 * from], d3 = d[3 * from], d4 = d[4 * from], d5 = d[5 * from];
  vec a = d4 - 4 * d2, b = d3 - 4 * d1, c = d4 - d2, e = d3 - d1;
  v[0] = 4 * d0 - 5 * d2 + d4, v[to] = a + b, v[2 * to] = a - b;
  v[3 * to] = c + 2 * e, v[4 * to] = c - 2 * e, v[5 * to] = 4 * d1 - 5 * d3 + d5;
}

INLINE void transform_output(const vec *m, long from, vec *y, long to) {
  vec a = m[from] + m[2 * from], b = m[from] - m[2 * from], c = m[3 * from] + m[4 * from], e = m[3 * from] - m[4 * from];
  y[0] = m[0] + a + c, y[to] = b + 2 * e, y[2 * to] = a + 4 * c, y[3 * to] = b + 8 * e + m[5 * from];
}

// weight: [n, k, 3, 3]. Writes one vector of outputs, from `first` on, to each point's panels.
static void pack_weights(const float *weight, long n, long k, long first, float *panels) {
  long panel = first / PANEL * PANEL, width = MIN(PANEL, n - panel);
  for (long c = 0; c < k; c++) {
    float taps[9][LANES];
    vec half[18], *to = (vec *)(panels + panel * k + c * width + first - panel);
    for (long lane = 0; lane < LANES; lane++)
      for (long i = 0; i < 9; i++) taps[i][lane] = weight[((first + lane) * k + c) * 9 + i];
    UNROLL for (int j = 0; j < 3; j++) transform_taps((vec *)taps + j, 3, half + j, 3);
    UNROLL for (int i = 0; i < 6; i++) transform_taps(half + 3 * i, 1, to + 6 * i * (n * k / LANES), n * k / LANES);
  }
}

void wam_pack_winograd(const float *weight /* [n, k, 3, 3] */, float *panels /* [36, k, n] */, long n, long k) {
  for (long j = 0; j < n; j += LANES) pack_weights(weight, n, k, j, panels);
}

// The tile whose first output pixel is (top, left). Its points lie `apart` floats apart.
static void load_tile(const float *x, Shape s, long top, long left, float *points, long apart) {
  const int inside = top > 0 && left > 0 && top + 4 < s.h && left + 4 < s.w;
  for (long c = 0; c < s.channels; c += LANES) {
    vec edge[POINTS] ALIGNED, half[POINTS] ALIGNED;
    const float *corner = x + ((top - 1) * s.w + left - 1) * s.channels + c;
    for (long i = 0; !inside && i < POINTS; i++) {
      long row = top - 1 + i / 6, column = left - 1 + i % 6;
      int exists = row >= 0 && column >= 0 && row < s.h && column < s.w;
      edge[i] = exists ? AT(corner + (i / 6 * s.w + i % 6) * s.channels) : splat(0);
    }
    const vec *d = inside ? (const vec *)corner : edge;
    const long across = inside ? s.channels / LANES : 1, down = across * (inside ? s.w : 6);
    UNROLL for (int j = 0; j < 6; j++) transform_input(d + j * across, down, half + j, 6);
    UNROLL for (int i = 0; i < 6; i++) transform_input(half + 6 * i, 1, (vec *)(points + 6 * i * apart + c), apart / LANES);
  }
}

static void store_tile(const float *points, long apart, const float *bias, long gelu, float *y, Shape s, long top,
                       long left) {
  for (long c = 0; c < s.channels; c += LANES) {
    vec half[24] ALIGNED, offset = bias ? AT(bias + c) : splat(0);
    UNROLL for (int j = 0; j < 6; j++) transform_output((const vec *)(points + j * apart + c), 6 * apart / LANES, half + j, 6);
    for (long i = 0; i < MIN(4, s.h - top); i++) {
      vec line[4];
      transform_output(half + 6 * i, 1, line, 1);
      UNROLL for (int j = 0; j < 4; j++) {
        line[j] += offset;
        if (gelu) line[j] = vgelu(line[j]);
        if (left + j < s.w) AT(y + ((top + i) * s.w + left + j) * s.channels + c) = line[j];
      }
    }
  }
}

// Convolves x0 and x1 as if they were joined.
int wam_winograd(const float *x0 /* [h, w, channels0] */, const float *x1 /* [h, w, channels1] */,
                 const float *panels /* [36, channels0 + channels1, n] */, const float *bias /* [n] or null */,
                 float *y /* [h, w, n] */, long h, long w, long channels0, long channels1, long n, long gelu,
                 long threads) {
  const long k = channels0 + channels1, columns = (w + 3) / 4, tiles = (h + 3) / 4 * columns;
  const long in_apart = BATCH * k + 16, out_apart = BATCH * n + 16;  // the spare line spreads them over the cache's sets
  SCRATCH(float, all, threads * POINTS * (in_apart + out_apart));
#pragma omp parallel num_threads(threads)
  {
    float *in = all + omp_get_thread_num() * POINTS * (in_apart + out_apart), *out = in + POINTS * in_apart;
#pragma omp for schedule(static) nowait
    for (long first = 0; first < tiles; first += BATCH) {
      long count = MIN(BATCH, tiles - first);
      for (long t = 0; t < count; t++) {
        long top = (first + t) / columns * 4, left = (first + t) % columns * 4;
        load_tile(x0, (Shape){h, w, channels0}, top, left, in + t * k, in_apart);
        load_tile(x1, (Shape){h, w, channels1}, top, left, in + t * k + channels0, in_apart);
      }
      for (long point = 0; point < POINTS; point++)
        apply_linear(&(Linear){panels + point * k * n, 0, n, k}, in + point * in_apart, 0, out + point * out_apart, count, IDENTITY);
      for (long t = 0; t < count; t++)
        store_tile(out + t * n, out_apart, bias, gelu, y, (Shape){h, w, n}, (first + t) / columns * 4, (first + t) % columns * 4);
    }
  }
  return DONE;
}
