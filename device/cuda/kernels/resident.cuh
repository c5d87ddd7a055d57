// How conv_resident.cu divides its work.

constexpr int WARPS = THREADS / 32, STEP = 32, PIXELS = 8 * TILES;
constexpr int SLICES = V / 2, COLUMNS = CHUNKS * 8 * V;  // a slice is sixteen output channels

// Output o of an axis has tap k at input first + o·stride + k·dilation.
struct Axis {
  Divisor<I> outputs, taps;
  I inputs, first, stride, dilation;
};

struct Geometry {
  Axis rows, columns;
  Divisor<I> groups;  // of a block's channels
  Divisor<I> run;     // the neighbouring tiles that a block takes at a time
  Divisor<I> steps_in_tap;
  I parts;  // the blocks that have the same channels
  I tiles, pixels, in, out, taps;
  I steps;  // rounded up to a multiple of DEEP
};

// first_pixel returns that of a block's nth tile, or the number of pixels if it has none. Blocks
// start from the end, which the kernel ahead has left in the cache. Tile -1 is the very first.
INLINE I first_pixel(const Geometry& g, I part, I n) {
  if (n < 0) return 0;
  const I in_run = peel(n, g.run);
  const I index = (n * g.parts + part) * g.run.value + in_run;
  return index < g.tiles ? (g.tiles - 1 - index) * PIXELS : g.pixels;
}

struct Place {
  u32 at;
  bool present;
};

// Result i of a lane is pixel i % (2·TILES) of chunk i / (2·TILES).
constexpr int RESULTS = CHUNKS * 2 * TILES;

INLINE Place place_of_result(const Geometry& g, I first, I first_out, int i) {
  const int lane = threadIdx.x % 32;
  const I pixel = first + i / 2 % TILES * 8 + lane % 4 * 2 + i % 2, column = first_out + (i / (2 * TILES) * 8 + lane / 4) * V;
  return {(u32)pixel * g.out + column, pixel < g.pixels && column < g.out};
}
