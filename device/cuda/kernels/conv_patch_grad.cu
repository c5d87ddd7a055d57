// The filter's gradient on Hopper, for a thin image. A block sums over its tiles, for 64 output
// channels, into partial[part]. The terms of a product are 16 pixels of a row. Each team has two
// columns of the filter, and its rows are the product's columns.
//
// A tile's chunks wait in registers while the tile before it is multiplied. Before makes the output's gradient.

constexpr int THREADS = TAPS_2 * TEAM;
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
  uint4 gradients[GRADIENTS];
  Before::Loaded<8> loaded[GRADIENTS];
  Pair pairs[READS];

  static INLINE u32 pixel(int i) { return threadIdx.x / OUT_LANES + i * SPACING; }

  static INLINE Place place(const Tile& tile, int i, I first_out) {
    const View results = tile.results(first_out + threadIdx.x % OUT_LANES * 8);
    return results.place(pixel(i) / TILE_2, pixel(i) % TILE_2, pixel(i) < TILE_1 * TILE_2);
  }

  INLINE void fetch(const T* x, const T* dy, const Before& before, const Tile& tile, I first_out) {
#pragma unroll
    for (int i = 0; i < GRADIENTS; i++) {
      const Place p = place(tile, i, first_out);
      if constexpr (Before::PRESENT) loaded[i] = before.fetch<8>(p.at, p.present);
      else gradients[i] = read_raw<8>(dy + p.at, p.present);
    }
#pragma unroll
    for (int i = 0; i < READS; i++) {
      const u32 position = threadIdx.x + i * THREADS;
      pairs[i] = tile.inputs(0).pair(x, position / PATCH_2, position % PATCH_2 * STRIDE_2, position < PATCH_1 * PATCH_2);
    }
  }

  INLINE void put(Memory::Stage& stage, const Memory& m, const Before& before, const Tile& tile, I first_out) {
#pragma unroll
    for (int i = 0; i < READS; i++) stage.patch[threadIdx.x + i * THREADS] = pairs[i].chunk();
    Before::Channel channels[8];
    m.before.get(channels);
#pragma unroll
    for (int i = 0; i < GRADIENTS; i++) {
      const Place p = place(tile, i, first_out);
      before.run<T, 8>(gradients[i], loaded[i], channels, p.at, p.present, nullptr);
      if (Before::PRESENT && !p.present) gradients[i] = {};
      stage.gradients[threadIdx.x % OUT_LANES][pixel(i)] = gradients[i];
    }
  }
};

KERNEL __launch_bounds__(THREADS, BLOCKS) conv_patch_filter_grad(const T* x, const T* dy, float* partial, const GRID_CONSTANT Tiling g,
                                                                 const GRID_CONSTANT Before before) {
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
    if (turn >= 0) fetched.put(stage, m, before, Tile(g, part, turn), first_out);
    publish_factors();
    if (turn + 1 < turns) fetched.fetch(x, dy, before, Tile(g, part, turn + 1), first_out);
    await_products<0>();
    __syncthreads();
    if (turn < 0) continue;
    const Blocks gradients(shared_address(stage.gradients), 8, PLANE_CHUNKS);
    const Blocks patch(shared_address(stage.patch + team * SPACING_2), 8, SPACING_1 * PATCH_2);
    begin_products();
#pragma unroll
    for (int pixel = 0; pixel < TILE_1 * TILE_2; pixel += 16)
      wgmma(sums, gradients.from(pixel), patch.from(pixel / TILE_2 * STRIDE_1 * PATCH_2 + pixel % TILE_2));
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
