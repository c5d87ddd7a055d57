// Copies tensors into larger or smaller ones, several in one launch. A warp
// takes one innermost line at a time; the grid's y is the copy.

// Copy mirrors copyArgs in Go. Its tensors are [blocks, rows, parts, words],
// and what the source lacks becomes zero.
struct Copy {
  char* to;
  const char* from;    // absent to write an identity matrix in each block
  const int* lengths;  // if present, blocks is steps × batch, and padding becomes zero
  i64 blocks;
  int to_rows, from_rows, parts, to_words, from_words, word_bytes;
  int batch;
  u32 one;
};

struct Copies {
  Copy at[COPIES];
};

template <class Word>
INLINE void run(const Copy& c) {
  const int warps = blockDim.x / 32;
  for (i64 line = blockIdx.x * warps + threadIdx.x / 32; line < c.blocks * c.to_rows * c.parts; line += gridDim.x * warps) {
    const i64 block = line / (c.to_rows * c.parts);
    const int within = line - block * (c.to_rows * c.parts), row = within / c.parts;
    const bool real = row < c.from_rows && (!c.lengths || block / c.batch < c.lengths[block % c.batch]);
    const int given = real && c.from ? c.from_words : 0;
    const Word* __restrict__ from = reinterpret_cast<const Word*>(c.from) + (block * c.from_rows * c.parts + within) * c.from_words;
    Word* __restrict__ to = reinterpret_cast<Word*>(c.to) + line * c.to_words;
    constexpr int AHEAD = 64 / sizeof(Word) < 12 ? 64 / sizeof(Word) : 12;
    for (int first = threadIdx.x % 32; first < c.to_words; first += 32 * AHEAD) {
      Word words[AHEAD];
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        words[i] = first + 32 * i < given ? from[first + 32 * i] : Word{};
        if constexpr (sizeof(Word) <= 4) {
          if (!c.from && real && first + 32 * i == row) words[i] = c.one;
        }
      }
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        if (first + 32 * i < c.to_words) to[first + 32 * i] = words[i];
      }
    }
  }
}

KERNEL __launch_bounds__(256) reshape(const GRID_CONSTANT Copies copies) {
  const Copy& c = copies.at[blockIdx.y];
  switch (c.word_bytes) {
    case 2: return run<u16>(c);
    case 4: return run<u32>(c);
    default: return run<uint4>(c);
  }
}
