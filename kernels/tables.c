// Lookups by id, through a hash table with linear probing.
#include "tables.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  int64_t *rows;  // of `ids`; -1 in an empty slot
  const int64_t *ids;
  int bits;
} Index;

static Index index_for(const int64_t *ids, long count) {
  int bits = 4;
  while (1L << bits < 3 * count) bits++;
  return (Index){memset(malloc(sizeof(int64_t) << bits), -1, sizeof(int64_t) << bits), ids, bits};
}

// The slot that holds this id's row, or the empty one where it belongs.
static inline int64_t *slot_of(Index index, int64_t id) {
  uint64_t slot = (uint64_t)id * 0x9E3779B97F4A7C15u >> (64 - index.bits);  // Fibonacci hashing
  while (index.rows[slot] >= 0 && index.ids[index.rows[slot]] != id) slot = (slot + 1) & ((1L << index.bits) - 1);
  return index.rows + slot;
}

// rows: [wanted_count], where each wanted id first stands among `ids`, or -1.
void wam_rows_of(const int64_t *wanted, const int64_t *ids, int64_t *rows, long wanted_count, long count) {
  Index index = index_for(ids, count);
  for (long row = count - 1; row >= 0; row--) *slot_of(index, ids[row]) = row;
  for (long i = 0; i < wanted_count; i++) rows[i] = *slot_of(index, wanted[i]);
  free(index.rows);
}

// best: [count], set for the first row with the highest score of each id.
void wam_best_of_each(const int64_t *ids, const double *scores, uint8_t *best, long count) {
  Index index = index_for(ids, count);
  for (long row = 0; row < count; row++) {
    int64_t *slot = slot_of(index, ids[row]);
    if (!(best[row] = *slot < 0 || scores[row] > scores[*slot])) continue;
    if (*slot >= 0) best[*slot] = 0;
    *slot = row;
  }
  free(index.rows);
}
