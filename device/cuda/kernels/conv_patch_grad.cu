// The filter's gradient on Hopper, for an image of up to 64 channels. A block sums over its tiles, for 64
// output channels, into partial[part]. The terms of a product are 16 pixels of a row. Each team has a tap
// along the row. A row of the patch has its PLANES of chunks in turn, so those of all the filter's rows lie
// evenly apart, and are the product's columns.
//
// A tile's chunks wait in registers while the tile before it is multiplied. Before makes the output's gradient.

constexpr int THREADS = TAPS_2 * TEAM, SUMS = 4 * KERNEL_1 * PLANES;
constexpr int SPACING = THREADS / OUT_LANES;  // of a thread's pixels
constexpr int PITCH = PATCH_2 | 1;            // spreads the planes over the banks

struct Memory {
  struct Piece {
    uint4 gradients[COLUMNS / 8][PLANE_CHUNKS];
    uint4 patch[PATCH_1][PLANES][PITCH];
  } stages[2][PIECES];
  Channels<Before, OUT_LANES> before;
};
static_assert(sizeof(Memory) <= SHARED_BYTES, "the host's layout differs");

// Position is the ith of a thread's chunks in a patch.
struct Position {
  u32 row, column, plane;

  INLINE explicit Position(int i) {
    const u32 index = thread_number() + i * THREADS;
    row = index / PLANES / PATCH_2, column = index / PLANES % PATCH_2, plane = index % PLANES;
  }
  INLINE bool exists() const { return row < PATCH_1; }
};

// Fetched is a thread's share of a tile, as it comes from memory.
struct Fetched {
  Eight gradients[GRADIENTS], inputs[READS];
  Before::Loaded<8> loaded[GRADIENTS];
  Pair pairs[READS];

  static INLINE u32 pixel(int i) { return thread_number() / OUT_LANES + i * SPACING; }

  static INLINE Place place(const Tile& tile, int i, I first_out) {
    const View results = tile.results(first_out + threadIdx.x % OUT_LANES * 8);
    const u32 at = pixel(i);
    return results.place(at / TILE_2, at % TILE_2, at < TILE_1 * TILE_2);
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
      const Position at(i);
      const View view = tile.inputs(8 * at.plane);
      const Place p = view.place(at.row, at.column, at.exists());
      if constexpr (THIN) pairs[i] = view.pair(x, at.row, at.column * STRIDE_2, at.exists());
      else inputs[i] = read_raw<8>(x + p.at, p.present);
    }
  }

  INLINE void put(Memory::Piece* stage, const Memory& m, const Before& before, const Tile& tile, I first_out) {
#pragma unroll
    for (int i = 0; i < READS * PIECES; i++) {
      const Position at(i / PIECES);
      const Eight eight = THIN ? pairs[i / PIECES].eight() : inputs[i / PIECES];
      if (at.exists()) stage[i % PIECES].patch[at.row][at.plane][at.column] = piece_of(eight, i % PIECES);
    }
    Before::Channel channels[8];
    m.before.get(channels);
#pragma unroll
    for (int i = 0; i < GRADIENTS; i++) {
      const Place p = place(tile, i, first_out);
      before.run<T, 8>(gradients[i], loaded[i], channels, p.at, p.present, nullptr);
      if (Before::PRESENT && !p.present) gradients[i] = {};
#pragma unroll
      for (int piece = 0; piece < PIECES; piece++)
        stage[piece].gradients[threadIdx.x % OUT_LANES][pixel(i)] = piece_of(gradients[i], piece);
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
  float sums[SUMS] = {};
  pin(sums);
#pragma unroll 1
  for (I turn = -1; turn < turns; turn++) {
    Memory::Piece* stage = m.stages[turn & 1];
    if (turn >= 0) fetched.put(stage, m, before, Tile(g, part, turn), first_out);
    publish_factors();
    if (turn + 1 < turns) fetched.fetch(x, dy, before, Tile(g, part, turn + 1), first_out);
    await_products<0>();
    __syncthreads();
    if (turn < 0) continue;
    begin_products();
#pragma unroll
    for (int i = 0; i < TILE_1 * TILE_2 / 16 * PRODUCTS; i++) {
      const int n = i % PRODUCTS, pixel = i / PRODUCTS * 16;
      const Blocks gradients(shared_address(stage[n / 2].gradients), 8, PLANE_CHUNKS);
      const Blocks patch(shared_address(stage[n % 2].patch[0][0] + team * SPACING_2), 8, PITCH);
      wgmma(sums, gradients.from(pixel), patch.from(pixel / TILE_2 * STRIDE_1 * PLANES * PITCH + pixel % TILE_2));
    }
    end_products();
  }
  await_products<0>();
  pin(sums);

  const int lane = threadIdx.x % 32, column = THIN ? 2 * team + lane % 4 / 2 : team;
  partial += (i64)part * g.out * KERNEL_1 * KERNEL_2 * g.in;
#pragma unroll
  for (int i = 0; i < SUMS; i += 2) {
    const int channel = THIN ? lane % 2 * 2 : i / 4 % PLANES * 8 + lane % 4 * 2;
    const I out = first_out + threadIdx.x % TEAM / 32 * 16 + i / 2 % 2 * 8 + lane / 4;
    float* to = partial + ((out * KERNEL_1 + i / 4 / PLANES) * KERNEL_2 + column) * g.in + channel;
    if (column >= KERNEL_2 || out >= g.out) continue;
    if (!THIN) store<2>(to, {sums[i], sums[i + 1]});
    if (channel < CHANNELS) to[0] = sums[i];
    if (channel + 1 < CHANNELS) to[1] = sums[i + 1];
  }
}
