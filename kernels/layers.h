// Pieces that work on a few rows of a feature map, so that a fused layer's steps stay in the cache.
// Weights come packed: linear layers by wam_pack_linear, and depthwise ones as [size, size, channels].
#pragma once
#include "tile.h"

typedef struct {
  long h, w, channels;
} Shape;

typedef struct {
  const float *panels, *bias;
  long n, k;
} Linear;

// y[rows, n] = activation(x[rows, k] weight^T + bias + residual).
void apply_linear(const Linear *layer, const float *x, const float *residual, float *y, long rows,
                  long activation);

// One row of the convolution of the image x, written to y: [w, channels].
void depthwise_row(const float *x, const float *taps, const float *bias, float *y, Shape s, long row, long size,
                   long silu);

// Layer normalisation, or RMS normalisation where there is a weight and no bias. With neither, it only standardises.
// moments: [rows, 2] or null.
void normalise_rows(const float *x, const float *weight, const float *bias, float *y, float *moments, long rows,
                    long channels, float epsilon);

// Adds each channel's sum and sum of squares to sums: [2, channels].
void add_channel_sums(const float *x, float *sums, long rows, long channels);
