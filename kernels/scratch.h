// A kernel's own memory. One that takes any returns an int, which wam_ros/core/native.py turns into a MemoryError.
// Take it before a parallel region, which a thread cannot leave early.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { DONE, OUT_OF_MEMORY };
#define CACHE_LINE 64

// Aligned to a cache line, with a spare one for a vector that starts at the last element. Null if there is no room.
static inline void *allocate(long count, size_t each, int zeroed) {
  if (count < 0 || (size_t)count > PTRDIFF_MAX / 2 / each) return NULL;
  void *memory = aligned_alloc(CACHE_LINE, (count * each + 2 * CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);
  return memory && zeroed ? memset(memory, 0, count * each) : memory;
}

static inline void release(void *const *memory) { free(*memory); }

#define TAKE(type, name, count, zeroed)                                                               \
  void *const name##_memory __attribute__((cleanup(release))) = allocate(count, sizeof(type), zeroed); \
  if (!name##_memory) return OUT_OF_MEMORY;                                                            \
  type *name = name##_memory

// Declares `type *name` with room for `count`, which is freed at the end of the block, or returns OUT_OF_MEMORY.
#define SCRATCH(type, name, count) TAKE(type, name, count, 0)
#define ZEROED(type, name, count) TAKE(type, name, count, 1)
