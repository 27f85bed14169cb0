// tables.c describes the arguments.
#pragma once
#include <stdint.h>

int wam_rows_of(const int64_t *wanted, const int64_t *ids, int64_t *rows, long wanted_count, long count);
int wam_best_of_each(const int64_t *ids, const double *scores, uint8_t *best, long count);
