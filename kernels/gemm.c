// Matrix products and 3x3 convolutions on channels-last data, with bias, residual and activation fused.
// Output widths are multiples of 16.
#include "layers.h"

INLINE void multiply_rows(const Product *p, long row, long last, const int rows, const int vectors) {
  for (; row + rows <= last; row += rows) {
    tile(p, row, rows, vectors);
    activate(p, row, rows, vectors);
  }
  for (; row + 2 <= last; row += 2) {
    tile(p, row, 2, vectors);
    activate(p, row, 2, vectors);
  }
  if (row < last) {
    tile(p, row, 1, vectors);
    activate(p, row, 1, vectors);
  }
}

void multiply_panel(const Product *p, long first, long last, long width) {
  switch (width / LANES) {
    case 1: multiply_rows(p, first, last, NARROW_ROWS, 1); break;
    case 2: multiply_rows(p, first, last, NARROW_ROWS, 2); break;
#if PANEL_VECTORS == 4
    case 3: multiply_rows(p, first, last, NARROW_ROWS, 3); break;
    case 4: multiply_rows(p, first, last, WIDE_ROWS, 4); break;
#endif
  }
}

void pack_panel(const float *b, long b_k, long b_n, long k, long n, long first, float *panels) {
  long width = MIN(PANEL, n - first);
  float *panel = panels + first * k;
  for (long block = 0; block < k; block += 16)
    for (long j = 0; j < width; j++)
      for (long i = block; i < MIN(k, block + 16); i++) panel[i * width + j] = b[i * b_k + (first + j) * b_n];
}

INLINE const float *shifted(const float *base, long by) { return base ? base + by : 0; }

void wam_pack_linear(const float *weight /* [n, k] */, float *panels /* [n, k] */, long n, long k) {
  for (long j = 0; j < n; j += PANEL) pack_panel(weight, 1, k, k, n, j, panels);
}

// x's rows are `x_row` apart. slope, if not null, gets the activation's derivative.
static void multiply_packed(const Linear *layer, const float *x, long x_row, const float *residual, float *y, float *slope,
                            long rows, long activation) {
  for (long j = 0, n = layer->n, k = layer->k; j < n; j += PANEL) {
    long width = MIN(PANEL, n - j);
    Product p = {.a = x, .b = layer->panels + j * k, .bias = shifted(layer->bias, j), .residual = shifted(residual, j),
                 .c = y + j, .slope = (float *)shifted(slope, j), .a_row = x_row, .a_k = 1, .b_k = width, .c_row = n,
                 .segments = 1, .k = k, .activation = activation};
    multiply_panel(&p, 0, rows, width);
  }
}

void apply_linear(const Linear *layer, const float *x, const float *residual, float *y, long rows,
                  long activation) {
  multiply_packed(layer, x, layer->k, residual, y, 0, rows, activation);
}

void wam_linear(const float *x /* [rows, k] */, const float *panels /* [n, k] */, const float *bias /* [n] or null */,
                const float *residual /* [rows, n] or null */, float *y /* [rows, n] */, long rows, long n, long k,
                long activation, long threads) {
  const Linear layer = {panels, bias, n, k};
#pragma omp parallel for num_threads(threads) schedule(static)
  for (long row = 0; row < rows; row += 48)
    apply_linear(&layer, x + row * k, shifted(residual, row * n), y + row * n, MIN(48, rows - row), activation);
}

// A convolution whose stride is its size, from x [h * size, w * size, channels] to y [h, w, n].
void wam_patches(const float *x /* [h * size, w * size, channels] */,
                 const float *panels /* [n, size, size, channels] */, const float *bias /* [n] */,
                 float *y /* [h, w, n] */, long h, long w, long size, long channels, long n, long threads) {
  const long run = size * channels;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (long row = 0; row < h; row++)
    for (long j = 0; j < n; j += PANEL) {
      long width = MIN(PANEL, n - j);
      Product p = {.a = x + row * size * w * run, .b = panels + j * size * run, .bias = bias + j, .c = y + row * w * n + j,
                   .a_row = run, .a_segment = w * run, .a_k = 1, .b_segment = run * width, .b_k = width, .c_row = n,
                   .segments = size, .k = run};
      multiply_panel(&p, 0, w, width);
    }
}

// c[m, n] = activation(a[m, k] b[k, n] + bias + residual), for any strides of b.
int wam_gemm(const float *a /* [(m - 1) * a_row + k] */, const float *b /* [(k - 1) * b_k + (n - 1) * b_n + 1] */,
             const float *bias /* [n] or null */, const float *residual /* [m, n] or null */, float *c /* [m, n] */,
             float *slope /* [m, n] or null */, long m, long n, long k, long a_row, long b_k, long b_n, long activation,
             long threads) {
  SCRATCH(float, panels, k * n);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for
    for (long j = 0; j < n; j += PANEL) pack_panel(b, b_k, b_n, k, n, j, panels);
#pragma omp for schedule(static) nowait
    for (long row = 0; row < m; row += 48)
      multiply_packed(&(Linear){panels, bias, n, k}, a + row * a_row, a_row, shifted(residual, row * n), c + row * n,
                      (float *)shifted(slope, row * n), MIN(48, m - row), activation);
  }
  return DONE;
}

// c[m, n] += a[k, m]^T b[k, n]: the gradient of a weight, where k is long.
void wam_gemm_transposed(const float *a /* [(k - 1) * a_k + m] */, const float *b /* [k, n] */, float *c /* [m, n] */,
                         long m, long n, long k, long a_k, long threads) {
#pragma omp parallel num_threads(threads)
  for (long first = 0; first < k; first += 64)
#pragma omp for schedule(static) collapse(2) nowait
    for (long j = 0; j < n; j += PANEL)
      for (long row = 0; row < m; row += 48) {
        Product p = {.a = a + first * a_k, .b = b + first * n + j, .residual = c + j, .c = c + j, .a_row = 1,
                     .a_k = a_k, .b_k = n, .c_row = n, .segments = 1, .k = MIN(64, k - first)};
        multiply_panel(&p, row, MIN(m, row + 48), MIN(PANEL, n - j));
      }
}

// One output row of a convolution. `p` reads three pixels from each pixel's left neighbour on.
static void convolve_row(Product p, long w, long channels, long width) {
  multiply_panel(&p, 1, w - 1, width);
  p.k = 2 * channels;
  multiply_panel(&p, w - 1, w, width);
  p.a += channels;
  p.b += channels * width;
  multiply_panel(&p, 0, 1, width);
}

// x is taken to be zero outside.
int wam_conv3x3(const float *x /* [images, h, w, channels] */, const float *weight /* [3, 3, channels, n] */,
                const float *bias /* [n] or null */, float *y /* [images, h, w, n] */,
                float *slope /* [images, h, w, n] or null */, long images, long h, long w, long channels, long n,
                long activation, long threads) {
  long k = 9 * channels;
  SCRATCH(float, panels, k * n);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for
    for (long j = 0; j < n; j += PANEL) pack_panel(weight, n, 1, k, n, j, panels);
    for (long j = 0; j < n; j += PANEL)
#pragma omp for schedule(dynamic, 8) nowait
      for (long line = 0; line < images * h; line++) {
        long top = line % h == 0, bottom = line % h == h - 1, width = MIN(PANEL, n - j), at = line * w * n + j;
        Product p = {.a = x + ((line - 1 + top) * w - 1) * channels,
                     .b = panels + j * k + top * 3 * channels * width, .bias = shifted(bias, j),
                     .c = y + at, .slope = (float *)shifted(slope, at),
                     .a_row = channels, .a_segment = w * channels, .a_k = 1, .b_segment = 3 * channels * width,
                     .b_k = width, .c_row = n, .segments = 3 - top - bottom, .k = 3 * channels,
                     .activation = activation};
        convolve_row(p, w, channels, width);
      }
  }
  return DONE;
}

// Adds to weight_gradient.
void wam_conv3x3_weight_gradient(const float *padded /* [images, h + 2, w + 2, channels] */,
                                 const float *gradient /* [images, h, w, n] */,
                                 float *weight_gradient /* [3, 3, channels, n] */, long images, long h, long w,
                                 long channels, long n, long threads) {
#pragma omp parallel num_threads(threads)
  for (long line = 0; line < images * h; line++)
#pragma omp for schedule(static) collapse(2) nowait
    for (long i = 0; i < 3; i++)
      for (long j = 0; j < n; j += PANEL) {
        float *c = weight_gradient + i * 3 * channels * n + j;
        Product p = {.a = padded + (line + line / h * 2 + i) * (w + 2) * channels,
                     .b = gradient + line * w * n + j, .residual = c, .c = c, .a_row = 1, .a_k = channels,
                     .b_k = n, .c_row = n, .segments = 1, .k = w};
        multiply_panel(&p, 0, 3 * channels, MIN(PANEL, n - j));
      }
}
