// Lookups by id, through a hash table with linear probing.
#include "tables.h"

#include "scratch.h"

typedef struct {
  int64_t *rows;  // of `ids`; -1 in an empty slot
  const int64_t *ids;
  int bits;
} Index;

static int bits_for(long count) {
  int bits = 4;
  while (1L << bits < 3 * count) bits++;
  return bits;
}

static Index empty_index(int64_t *slots, const int64_t *ids, int bits) {
  return (Index){memset(slots, -1, sizeof(int64_t) << bits), ids, bits};
}

// The slot that holds this id's row, or the empty one where it belongs.
static inline int64_t *slot_of(Index index, int64_t id) {
  uint64_t slot = (uint64_t)id * 0x9E3779B97F4A7C15u >> (64 - index.bits);  // Fibonacci hashing
  while (index.rows[slot] >= 0 && index.ids[index.rows[slot]] != id) slot = (slot + 1) & ((1L << index.bits) - 1);
  return index.rows + slot;
}

// rows: [wanted_count], where each wanted id first stands among `ids`, or -1.
int wam_rows_of(const int64_t *wanted /* [wanted_count] */, const int64_t *ids /* [count] */,
                int64_t *rows /* [wanted_count] */, long wanted_count, long count) {
  SCRATCH(int64_t, slots, 1L << bits_for(count));
  Index index = empty_index(slots, ids, bits_for(count));
  for (long row = count - 1; row >= 0; row--) *slot_of(index, ids[row]) = row;
  for (long i = 0; i < wanted_count; i++) rows[i] = *slot_of(index, wanted[i]);
  return DONE;
}

// best: [count], set for the first row with the highest score of each id.
int wam_best_of_each(const int64_t *ids /* [count] */, const double *scores /* [count] */, uint8_t *best /* [count] */,
                     long count) {
  SCRATCH(int64_t, slots, 1L << bits_for(count));
  Index index = empty_index(slots, ids, bits_for(count));
  for (long row = 0; row < count; row++) {
    int64_t *slot = slot_of(index, ids[row]);
    if (!(best[row] = *slot < 0 || scores[row] > scores[*slot])) continue;
    if (*slot >= 0) best[*slot] = 0;
    *slot = row;
  }
  return DONE;
}
