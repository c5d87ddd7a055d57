// What the kernels share that keep the patch under a tile of TILE_1 × TILE_2 results in shared memory,
// as a factor of wgmma. A patch is PATCH_1 × PATCH_2 positions, with chunks of 16 bytes for each. Moving
// a factor's start by SPACING_n positions then picks the next tap, so each pixel is read only once.
//
// A chunk is eight channels of a pixel. In a thin image, of CHANNELS <= 4, it is two neighbouring
// pixels, and positions lie a stride apart.
//
// A float is two PIECES of bfloat16, which hold more of it than TF32 would. Three of their four products count.

constexpr int PRODUCTS = 2 * PIECES - 1;
constexpr bool THIN = CHANNELS > 0;

struct Axis {
  Divisor<I> tiles;
  I inputs, outputs;
  I first;  // the input of the first result's first tap
};

struct Tiling {
  Axis rows, columns;
  Divisor<I> groups;  // of a block's channels
  I parts;            // the blocks that have the same channels
  I tiles, in, out;
};

// thread_number hides the number from the compiler, which would keep all that follows from it in registers from tile to tile.
INLINE u32 thread_number() {
  u32 number;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
  return number;
}

// piece_of returns one of the chunks of eight elements.
INLINE uint4 piece_of(const Eight& eight, int piece) {
  if constexpr (PIECES == 1) return from_bits<uint4>(eight);
  const Pack<float, 8> values = widened<T, 8>(eight);
  Pack<u32, 4> pairs;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float low = values.at[2 * i], high = values.at[2 * i + 1];
    const u32 leading = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
    const Pack<float, 2> held = widen_pair<bf16>(leading);
    pairs.at[i] = piece == 0 ? leading : narrow_pair<bf16>(low - held.at[0], high - held.at[1]);
  }
  return from_bits<uint4>(pairs);
}

// Pair is two pixels of a thin image or filter, as they come from memory.
struct Pair {
  Pack<u32, 8> bits = {};

  INLINE void read(const T* array, I pixel, bool has_left, bool has_right) {
#pragma unroll
    for (int i = 0; i < 2 * CHANNELS; i++) {
      const bool right = i >= CHANNELS;
      if (right ? has_right : has_left) bits.at[right * (4 - CHANNELS) + i] = ((const Raw<T, 1>*)array + pixel * CHANNELS)[i];
    }
  }

  INLINE Eight eight() const {
    if constexpr (PIECES == 2) return from_bits<Eight>(bits);
    Pack<u32, 4 * PIECES> pairs;
#pragma unroll
    for (int i = 0; i < 4; i++) pairs.at[i] = __byte_perm(bits.at[2 * i], bits.at[2 * i + 1], 0x5410);
    return from_bits<Eight>(pairs);
  }
};

// View is some channels of an image's pixels, from a corner on.
struct View {
  I top, left, height, width;
  u32 corner, pixel_stride, row_stride;

  INLINE View(I image, I top, I left, I height, I width, I channel, I channels)
      : top(top), left(left), height(channel < channels ? height : 0), width(width),
        corner((((u32)image * height + top) * width + left) * channels + channel), pixel_stride(channels), row_stride(width * channels) {}

  INLINE bool has_row(I row) const { return (u32)(top + row) < height; }
  INLINE bool has_column(I column) const { return (u32)(left + column) < width; }

  INLINE Place place(I row, I column, bool wanted) const {
    return {corner + row * row_stride + column * pixel_stride, wanted && has_row(row) && has_column(column)};
  }

  // pair reads a thin image, whose view has one channel.
  INLINE Pair pair(const T* x, I row, I column, bool wanted) const {
    const Place first = place(row, column, wanted);
    Pair pair;
    pair.read(x, first.at, first.present, place(row, column + 1, wanted).present);
    return pair;
  }
};

struct Tile {
  const Tiling& g;
  I image, top, left;

  // Blocks start from the end, which the kernel ahead has left in the cache. Turn -1 is the very first tile.
  INLINE Tile(const Tiling& g, I part, I turn) : g(g), image(turn < 0 ? 0 : g.tiles - 1 - turn * g.parts - part) {
    left = peel(image, g.columns.tiles) * TILE_2;
    top = peel(image, g.rows.tiles) * TILE_1;
  }

  static INLINE I turns(const Tiling& g, I part) { return (g.tiles - part + g.parts - 1) / g.parts; }
  static INLINE bool has(I row, I column) { return (u32)row < TILE_1 && (u32)column < TILE_2; }

  INLINE View results(I channel) const { return {image, top, left, g.rows.outputs, g.columns.outputs, channel, g.out}; }

  INLINE View inputs(I channel) const {
    const I row = top * STRIDE_1 + g.rows.first, column = left * STRIDE_2 + g.columns.first;
    return {image, row, column, g.rows.inputs, g.columns.inputs, THIN ? 0 : channel, THIN ? 1 : g.in};
  }
};
