// The pixel data of a 16-bit grey PNG: its filters, and one block of deflate (RFC 1951).
// Only repeats of whole 8-byte words are looked for, which takes a fraction of zlib's time.
#include "vector.h"

#define SUB 1
#define UP 2
#define SYMBOLS 286  // the bytes, the end of the block, and the lengths of matches
#define END 256
#define LONGEST_CODE 15
#define MOST_WORDS 32  // in one match

// If `rows_repeat`, each takes the filter that leaves more zeros.
void wam_png_rows(const uint16_t *pixels /* [h, w] */, uint8_t *rows /* [h, 2 * w + 1] */, long h, long w,
                  long rows_repeat) {
  for (long y = 0; y < h; y++) {
    const uint16_t *restrict own = pixels + y * w, *restrict above = y ? own - w : own;
    uint8_t *restrict row = rows + y * (2 * w + 1);
    int votes = 0;
    for (long x = 1; x < w * !!rows_repeat; x++) votes += (own[x] == above[x]) - (own[x] == own[x - 1]);
    int is_up = y && votes > 0;
    const uint16_t *restrict guess = is_up ? above : own - 1;
    row[0] = is_up ? UP : SUB, row[1] = (own[0] >> 8) - is_up * (above[0] >> 8), row[2] = own[0] - is_up * above[0];
    for (long x = 1; x < w; x++) row[2 * x + 1] = (own[x] >> 8) - (guess[x] >> 8), row[2 * x + 2] = own[x] - guess[x];
  }
}

// Huffman's lengths for two or more symbols, each of which counts at least `least` times. Gives the longest.
static int code_lengths(const long *counts, long least, uint8_t *lengths) {
  long weights[SYMBOLS];
  int nodes[SYMBOLS], parents[2 * SYMBOLS] = {0}, left = 0, next = SYMBOLS, longest = 0;
  for (int k = 0; k < SYMBOLS; k++)
    if (counts[k]) weights[left] = MAX(counts[k], least), nodes[left++] = k;
  for (; left > 1; nodes[left++] = next++) {
    long sum = 0;
    for (int twice = 0; twice < 2; twice++) {
      int lightest = 0;
      for (int k = 1; k < left; k++) lightest = weights[k] < weights[lightest] ? k : lightest;
      sum += weights[lightest], parents[nodes[lightest]] = next, left--;
      weights[lightest] = weights[left], nodes[lightest] = nodes[left];
    }
    weights[left] = sum;
  }
  for (int k = 0; k < SYMBOLS; k++) {
    lengths[k] = 0;
    for (int node = k; parents[node]; node = parents[node]) lengths[k]++;
    longest = MAX(longest, lengths[k]);
  }
  return longest;
}

INLINE unsigned reversed(unsigned code, int length) {
  unsigned turned = 0;
  for (int k = 0; k < length; k++) turned = turned << 1 | (code >> k & 1);
  return turned;
}

typedef struct {
  uint8_t *at;
  uint64_t bits;
  int count;
} Writer;

INLINE void add(Writer *out, uint64_t bits, int count) { out->bits |= bits << out->count, out->count += count; }

// Leaves room for 56 more bits. It writes 8 bytes, as a little-endian processor holds them.
INLINE void flush(Writer *out) {
  memcpy(out->at, &out->bits, 8);
  out->at += out->count >> 3, out->bits >>= out->count & ~7, out->count &= 7;
}

// How many words from `at` on repeat the word before.
INLINE int repeats(const uint8_t *data, long at, long size) {
  int words = 0;
  while (at && words < MOST_WORDS && at + 8 <= size && !memcmp(data + at, data + at - 8, 8)) words++, at += 8;
  return words;
}

INLINE int extra_bits(int words) { return 29 - __builtin_clz(8 * words - 3); }
INLINE int match_symbol(int words) { return END + 1 + 4 * extra_bits(words) + ((8 * words - 3) >> extra_bits(words)); }

// written: the number of bytes in `out`.
void wam_deflate(const uint8_t *data /* [size] */, uint8_t *out /* [2 * size + 200] */, int64_t *written /* [1] */,
                 long size) {
  long counts[SYMBOLS] = {[0] = 1, [END] = 1}, by_place[8][256] = {0}, at = 0;  // apart, so that no count waits for another
  for (int words; at + 8 <= size; at += 8 * MAX(words, 1))
    if ((words = repeats(data, at, size)))
      counts[match_symbol(words)]++;
    else
      UNROLL for (int k = 0; k < 8; k++) by_place[k][data[at + k]]++;
  for (; at < size; at++) counts[data[at]]++;
  for (int k = 0; k < 8 * 256; k++) counts[k % 256] += by_place[k / 256][k % 256];

  uint8_t lengths[SYMBOLS];
  uint16_t codes[SYMBOLS];
  for (long least = (size >> LONGEST_CODE) + 1; code_lengths(counts, least, lengths) > LONGEST_CODE;) least *= 2;
  for (unsigned length = 1, code = 0; length <= LONGEST_CODE; length++, code <<= 1)
    for (int k = 0; k < SYMBOLS; k++)
      if (lengths[k] == length) codes[k] = reversed(code++, length);

  // The last block, with its own codes. Their lengths are written in 4 bits each, and none as a repeat. Of the six
  // distances, two have a code: 0 and the one for 8 bytes.
  Writer writer = {out, 0, 0}, *to = &writer;
  add(to, 5, 3), add(to, SYMBOLS - 257, 5), add(to, 6 - 1, 5), add(to, 19 - 4, 4);
  for (int k = 0; k < 19; k++) add(to, k < 3 ? 0 : 4, 3), flush(to);
  for (int k = 0; k < SYMBOLS + 6; k++) add(to, reversed(k < SYMBOLS ? lengths[k] : (k - SYMBOLS) % 5 == 0, 4), 4), flush(to);
  at = 0;
  for (int words; at + 8 <= size; at += 8 * MAX(words, 1), flush(to))
    if ((words = repeats(data, at, size))) {
      int symbol = match_symbol(words), extra = extra_bits(words);
      add(to, codes[symbol], lengths[symbol]), add(to, (8 * words - 3) & ((1 << extra) - 1), extra), add(to, 3, 2);
    } else {
      UNROLL for (int k = 0; k < 8; k++) {
        add(to, codes[data[at + k]], lengths[data[at + k]]);
        if (k % 3 == 2) flush(to);
      }
    }
  for (; at < size; at++) add(to, codes[data[at]], lengths[data[at]]), flush(to);
  add(to, codes[END], lengths[END]), flush(to);
  *written = to->at - out + (to->count > 0);
}
