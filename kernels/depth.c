// Depth at single pixels: from a depth camera's image, and from a rectified pair.
#include <math.h>

#define SIDE 9
#define AREA (SIDE * SIDE)

static inline long clamp(long value, long size) { return value < 0 ? 0 : value >= size ? size - 1 : value; }

static inline double inverse_at(const float *depth, long width, long height, long x, long y, float least, float most) {
  float metres = depth[clamp(y, height) * width + clamp(x, width)];
  return metres > least && metres <= most ? 1.0 / metres : NAN;
}

// places: [count, 2]. The inverse depth is interpolated. It is NaN where one that lies 2 pixels off differs from it
// by more than the share `step`.
void wam_depth_at(const float *depth, const double *places, double *metres, long width, long height, long count,
                  double least, double most, double step) {
  for (long i = 0; i < count; i++) {
    double x = fmin(fmax(places[2 * i], -9), width + 9), y = fmin(fmax(places[2 * i + 1], -9), height + 9), smooth = 0;
    long column = lrint(x), row = lrint(y), left = floor(x), top = floor(y), on_edge = 0;
    double centre = inverse_at(depth, width, height, column, row, least, most);
    for (int k = 0; k < 9; k++)
      on_edge |= fabs(inverse_at(depth, width, height, column + k % 3 * 2 - 2, row + k / 3 * 2 - 2, least, most) / centre - 1) > step;
    for (int k = 0; k < 4; k++)
      smooth += (1 - fabs(x - left - k % 2)) * (1 - fabs(y - top - k / 2)) *
                inverse_at(depth, width, height, left + k % 2, top + k / 2, least, most);
    metres[i] = on_edge ? NAN : 1 / (isfinite(smooth) ? smooth : centre);
  }
}

typedef struct {
  const float *pixels;
  int width, height;
} Image;

// The patch around (x, y), less its mean, with x also shifted by a plane over the patch. Gives its length.
static float patch(Image image, float x, float y, float by_x, float by_y, float *restrict values) {
  float mean = 0, squares = 0;
  for (int row = 0; row < SIDE; row++) {
    float v = fminf(fmaxf(y + row - SIDE / 2, 0), image.height - 1.001f), down = v - (int)v;
    const float *above = image.pixels + (long)v * image.width, *below = above + image.width;
    for (int column = 0; column < SIDE; column++) {
      float u = x + (column - SIDE / 2) * (1 - by_x) - (row - SIDE / 2) * by_y;
      u = u > 0 ? u : 0, u = u < image.width - 1.001f ? u : image.width - 1.001f;
      int left = (int)u;
      float upper = above[left] + (u - left) * (above[left + 1] - above[left]);
      float lower = below[left] + (u - left) * (below[left + 1] - below[left]);
      values[SIDE * row + column] = upper + down * (lower - upper);
    }
  }
#pragma omp simd reduction(+ : mean)
  for (int k = 0; k < AREA; k++) mean += values[k];
#pragma omp simd reduction(+ : squares)
  for (int k = 0; k < AREA; k++) values[k] -= mean / AREA, squares += values[k] * values[k];
  return sqrtf(squares) + 1e-3f;
}

static inline float dot(const float *restrict a, const float *restrict b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int k = 0; k < AREA; k++) sum += a[k] * b[k];
  return sum;
}

// Gauss-Jordan in place, which needs no pivots for a positive definite matrix.
static void invert(double m[4][4], int size) {
  for (int p = 0; p < size; p++) {
    double scale = 1 / m[p][p];
    m[p][p] = 1;
    for (int j = 0; j < size; j++) m[p][j] *= scale;
    for (int i = 0; i < size; i++) {
      if (i == p) continue;
      double factor = m[i][p];
      m[i][p] = 0;
      for (int j = 0; j < size; j++) m[i][j] -= factor * m[p][j];
    }
  }
}

// Lucas-Kanade on slanted patches. shift: [count, 4], the disparity, its two slopes and the row's shift, of which the
// first `free` are moved. prior: [4], added to their information. quality: [count, 2], the patches' correlation and
// the sigma of the shift `judged`.
void wam_settle_disparity(const float *left, const float *right, const float *pixels, const float *prior, float *shift,
                          float *quality, long width, long height, long count, long free, long steps, long judged) {
  Image first = {left, width, height}, second = {right, width, height};
  for (long i = 0; i < count; i++) {
    float x = pixels[2 * i], y = pixels[2 * i + 1], *own = shift + 4 * i;
    float wanted[AREA], jacobian[4][AREA], seen[AREA], contrast = patch(first, x, y, 0, 0, wanted), squared = 0;
    for (int down = 0; down <= (free > 3); down++) {
      patch(first, x + 0.5f * !down, y + 0.5f * down, 0, 0, jacobian[3 * down]);
      patch(first, x - 0.5f * !down, y - 0.5f * down, 0, 0, seen);
      for (int k = 0; k < AREA; k++) jacobian[3 * down][k] -= seen[k];
    }
    for (int k = 0; k < AREA; k++)
      jacobian[1][k] = jacobian[0][k] * (k % SIDE - SIDE / 2), jacobian[2][k] = jacobian[0][k] * (k / SIDE - SIDE / 2);
    double covariance[4][4];
    for (int a = 0; a < free; a++)
      for (int b = 0; b <= a; b++) covariance[a][b] = covariance[b][a] = dot(jacobian[a], jacobian[b]) + (a == b) * prior[a];
    invert(covariance, free);
    for (long step = 0; step < steps; step++) {
      float gain = contrast / patch(second, x - own[0], y - own[3], own[1], own[2], seen), slope[4];
      for (int k = 0; k < AREA; k++) seen[k] = seen[k] * gain - wanted[k];
      for (int a = 0; a < free; a++) slope[a] = dot(jacobian[a], seen);
      for (int a = 0; a < free; a++)
        for (int b = 0; b < free; b++) own[a] += covariance[a][b] * slope[b];
      squared = dot(seen, seen);
    }
    quality[2 * i] = 1 - squared / (2 * contrast * contrast);
    quality[2 * i + 1] = sqrt(covariance[judged][judged] * squared / AREA);
  }
}
