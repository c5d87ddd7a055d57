// What the kernels share that keep the patch under a tile of results in shared memory, as a factor
// of wgmma. A patch is rows of positions, with chunks of 16 bytes for each. Moving a factor's start
// by some positions then picks a tap, so each pixel is read once and not once for each tap.
//
// A chunk is eight channels of a pixel. In a THIN image, of CHANNELS <= 4, it is two neighbouring
// pixels, and positions lie a stride apart.

constexpr int TEAM = 128, COLUMNS = 64;  // the threads that share a product, and its channels

struct Axis {
  Divisor<I> tiles;
  I tile, inputs, outputs;
  I first;  // the input of the first result's first tap
  I tap;    // the positions from one tap to the next
};

struct Tiling {
  Axis rows, columns;
  Divisor<I> pitch;      // the positions in a row of a patch
  Divisor<I> groups;     // of a block's channels
  I positions, tiles;
  I parts;               // the blocks that have the same channels
  I in, out;
};

struct Place {
  u32 at;
  bool present;
};

// Pair is the chunk of a thin image or filter, as it comes from memory.
struct Pair {
  u32 bits[2][4] = {};

  INLINE void read(const T* array, I pixel, bool has_left, bool has_right) {
#pragma unroll
    for (int i = 0; i < 2 * CHANNELS; i++)
      if (i < CHANNELS ? has_left : has_right) bits[i / CHANNELS][i % CHANNELS] = ((const u16*)array + pixel * CHANNELS)[i];
  }

  INLINE uint4 chunk() const {
    const auto word = [&](int i) { return __byte_perm(bits[i / 2][i % 2 * 2], bits[i / 2][i % 2 * 2 + 1], 0x5410); };
    return {word(0), word(1), word(2), word(3)};
  }
};

struct Tile {
  const Tiling& g;
  I image, top, left;

  // Blocks start from the end, which the kernel ahead has left in the cache. Turn -1 is the very first tile.
  INLINE Tile(const Tiling& g, I part, I turn) : g(g), image(turn < 0 ? 0 : g.tiles - 1 - turn * g.parts - part) {
    left = peel(image, g.columns.tiles) * g.columns.tile;
    top = peel(image, g.rows.tiles) * g.rows.tile;
  }

  static INLINE I turns(const Tiling& g, I part) { return (g.tiles - part + g.parts - 1) / g.parts; }

  INLINE bool has(I row, I column) const { return ((u32)row < g.rows.tile) & ((u32)column < g.columns.tile); }

  INLINE Place result(I row, I column, I channel) const {
    const bool inside = has(row, column) & (top + row < g.rows.outputs) & (left + column < g.columns.outputs);
    return {(u32)((image * g.rows.outputs + top + row) * g.columns.outputs + left + column) * g.out + channel, inside && channel < g.out};
  }

  // input locates a pixel, counted from the patch's corner.
  INLINE Place input(I row, I column) const {
    row += top * STRIDE_1 + g.rows.first;
    column += left * STRIDE_2 + g.columns.first;
    return {((u32)image * g.rows.inputs + row) * g.columns.inputs + column, ((u32)row < g.rows.inputs) && ((u32)column < g.columns.inputs)};
  }

  INLINE Pair pair(const T* x, I row, I column, bool wanted) const {
    const Place first = input(row, column);
    Pair pair;
    pair.read(x, first.at, wanted && first.present, wanted && input(row, column + 1).present);
    return pair;
  }
};

// Channels keeps what a loop computes for each, in shared memory. A thread needs the eight of one chunk.
template <class Loop, int CHUNKS> struct Channels {
  typedef typename Loop::Channel Eight[8];
  typename Loop::Channel all[8][CHUNKS];

  INLINE void set(const Loop& loop, int c, I first, I count, float sample = 0) {
    if (Loop::PRESENT && c < 8 * CHUNKS) all[c % 8][c / 8] = loop.channel(min(first + c, count - 1), sample);
  }

  INLINE void get(Eight& eight) const {
#pragma unroll
    for (int j = 0; j < 8 && Loop::PRESENT; j++) eight[j] = all[j][threadIdx.x % CHUNKS];
  }
};
