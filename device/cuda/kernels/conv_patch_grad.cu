// The filter's gradient on Hopper, for a thin image. A block sums over its tiles, for 64 output
// channels, into partial[part]. The terms of a product are 16 pixels of a row. Each team has two
// columns of the filter, and its rows are the product's columns.
//
// A tile's chunks wait in registers while the tile before it is multiplied. Before makes the output's gradient.

constexpr int TAPS_2 = (KERNEL_2 + 1) / 2, THREADS = TAPS_2 * TEAM;
constexpr int SPACING = THREADS / OUT_LANES;  // of a thread's pixels

struct Memory {
  struct Stage {
    uint4 gradients[COLUMNS / 8][PLANE_CHUNKS];
    uint4 patch[READS * THREADS];
  } stages[2];
  Channels<Before, OUT_LANES> before;
};
static_assert(sizeof(Memory) <= SHARED_BYTES, "the host's layout differs");

// Fetched is a thread's share of a tile, as it comes from memory.
struct Fetched {
  Place places[GRADIENTS];
  uint4 gradients[GRADIENTS];
  Before::Loaded<8> loaded[GRADIENTS];
  Pair pairs[READS];

  INLINE void fetch(const T* x, const T* dy, const Before& before, const Tile& tile, const Divisor<I>& width, I first_out) {
#pragma unroll
    for (int i = 0; i < GRADIENTS; i++) {
      I row = threadIdx.x / OUT_LANES + i * SPACING;
      const I column = peel(row, width);
      const Place p = places[i] = tile.result(row, column, first_out + threadIdx.x % OUT_LANES * 8);
      if constexpr (Before::PRESENT) loaded[i] = before.fetch<8>(p.at, p.present);
      else gradients[i] = read_raw<8>(dy + p.at, p.present);
    }
#pragma unroll
    for (int i = 0; i < READS; i++) {
      const I position = threadIdx.x + i * THREADS;
      I row = position;
      const I column = peel(row, tile.g.pitch);
      pairs[i] = tile.pair(x, row, column * STRIDE_2, position < tile.g.positions);
    }
  }

  INLINE void put(Memory::Stage& stage, const Memory& m, const Before& before) {
#pragma unroll
    for (int i = 0; i < READS; i++) stage.patch[threadIdx.x + i * THREADS] = pairs[i].chunk();
    Before::Channel channels[8];
    m.before.get(channels);
#pragma unroll
    for (int i = 0; i < GRADIENTS; i++) {
      before.run<T, 8>(gradients[i], loaded[i], channels, places[i].at, places[i].present, nullptr);
      if (Before::PRESENT && !places[i].present) gradients[i] = {};
      stage.gradients[threadIdx.x % OUT_LANES][threadIdx.x / OUT_LANES + i * SPACING] = gradients[i];
    }
  }
};

// Width is a tile's, which is a multiple of 16.
KERNEL __launch_bounds__(THREADS, BLOCKS) conv_patch_filter_grad(const T* x, const T* dy, float* partial, const GRID_CONSTANT Tiling g,
                                                                 const GRID_CONSTANT Divisor<I> width, const GRID_CONSTANT Before before) {
  Memory& m = *(Memory*)dynamic_shared;
  I part = blockIdx.x;
  const I first_out = peel(part, g.groups) * COLUMNS, turns = Tile::turns(g, part);
  const int team = warpgroup();
  await_inputs();
  m.before.set(before, threadIdx.x, first_out, g.out);

  Fetched fetched;
  float sums[4 * KERNEL_1] = {};
  pin(sums);
#pragma unroll 1
  for (I turn = -1; turn < turns; turn++) {
    Memory::Stage& stage = m.stages[turn & 1];
    if (turn >= 0) fetched.put(stage, m, before);
    publish_factors();
    if (turn + 1 < turns) fetched.fetch(x, dy, before, Tile(g, part, turn + 1), width, first_out);
    await_products<0>();
    __syncthreads();
    if (turn < 0) continue;
    const Blocks gradients(shared_address(stage.gradients), 8, PLANE_CHUNKS);
    const Blocks patch(shared_address(stage.patch + team * g.columns.tap), 8, g.rows.tap);
    begin_products();
#pragma unroll 1
    for (I pixel = 0; pixel < g.rows.tile * width.value; pixel += 16) {
      I row = pixel;
      const I column = peel(row, width);
      wgmma(sums, gradients.from(pixel), patch.from(row * STRIDE_1 * g.pitch.value + column));
    }
    end_products();
  }
  await_products<0>();
  pin(sums);

  const int lane = threadIdx.x % 32, column = 2 * team + lane % 4 / 2;
  partial += (i64)part * g.out * KERNEL_1 * KERNEL_2 * CHANNELS;
#pragma unroll
  for (int i = 0; i < 4 * KERNEL_1; i++) {
    const int channel = lane % 2 * 2 + i % 2;
    const I out = first_out + threadIdx.x % TEAM / 32 * 16 + i / 2 % 2 * 8 + lane / 4;
    if (column < KERNEL_2 && channel < CHANNELS && out < g.out)
      partial[((out * KERNEL_1 + i / 4) * KERNEL_2 + column) * CHANNELS + channel] = sums[i];
  }
}
