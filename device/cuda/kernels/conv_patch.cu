// Convolution on Hopper of a large image with a filter that fits shared memory, and the input's
// gradient, for which the filter is TURNED. A block keeps the filter of 64 output channels. Each of
// its TEAMS reads a patch, multiplies, and writes the results, and they take turns at the tensor cores.
//
// The results' pixels are the columns of one product, and lie in rows as long as the patch's. Those
// past the tile's width are dropped. A position has PLANES chunks, in panels of up to eight. The two
// of a thin image are from neighbouring rows, so there a tap is 2 × 2 of the filter's.

constexpr int THREADS = TEAMS * TEAM, TAPS = TAPS_1 * TAPS_2;
// A row has the planes of each piece in turn. Only a thin image has two.
constexpr int ROW_PLANES = IN_LANES < 8 ? IN_LANES : 8, ROW = PIECES * ROW_PLANES;
constexpr int PANELS = (PLANES + ROW_PLANES - 1) / ROW_PLANES, PANEL_CHUNKS = PATCH_1 * PATCH_2 * ROW;
// A row of the filter has inputs of one output, or if it is turned the outputs of one input.
constexpr int FILTER_ROW = TURNED ? 8 : ROW, TAP_CHUNKS = PANELS * ROW * COLUMNS;

struct Memory {
  uint4 weights[TAPS * TAP_CHUNKS];
  uint4 teams[TEAMS][TEAM_CHUNKS];  // a patch, and then its results
  Channels<Before, IN_LANES> before;
  Channels<After, OUT_LANES> after;
};
static_assert(sizeof(Memory) <= SHARED_BYTES, "the host's layout differs");

INLINE void stage_filter(Memory& m, const T* filter, const Tiling& g, I first_out) {
#pragma unroll 3
  for (u32 i = threadIdx.x; i < TAPS * TAP_CHUNKS; i += THREADS) {
    const int tap = i / TAP_CHUNKS, row = i % TAP_CHUNKS / FILTER_ROW, chunk = i % FILTER_ROW;
    const I in = TURNED ? row : (row / COLUMNS * ROW + chunk) * 8, out = first_out + (TURNED ? 8 * chunk : row % COLUMNS);
    uint4* to = Rows<FILTER_ROW>::place(m.weights + i - chunk, chunk);
    if constexpr (THIN) {
      const int down = tap / TAPS_2 * 2 + chunk % PLANES, across = tap % TAPS_2 * 2;
      const bool present = out < g.out && down < KERNEL_1;
      Pair pair;
      pair.read(filter, (out * KERNEL_1 + down) * KERNEL_2 + across, present, present && across + 1 < KERNEL_2);
      *to = piece_of(pair.eight(), chunk / PLANES);
    } else {
      const I at = TURNED ? ((in + 1) * TAPS - 1 - tap) * g.out + out : (out * TAPS + tap) * g.in + in;
      fetch(shared_address(to), filter, at, in < g.in && out < g.out);
    }
  }
}

// in_batches has a team go through HEIGHT × WIDTH pixels, with LANES threads for each. A thread calls
// fetch(i, row, column) for DOWN × ACROSS of them, then prepare(), and then finish(i, row, column).
// Some may lie past the edges.
template <int HEIGHT, int WIDTH, int LANES, int DOWN, int ACROSS, class Fetch, class Prepare, class Finish>
INLINE void in_batches(Fetch fetch, Prepare prepare, Finish finish) {
  constexpr int SPACING = TEAM / LANES;
#pragma unroll 1
  for (int top = 0; top < HEIGHT; top += DOWN) {
#pragma unroll 1
    for (int start = 0; start < WIDTH; start += ACROSS * SPACING) {
      const int left = start + thread_number() % TEAM / LANES;
#pragma unroll
      for (int i = 0; i < DOWN * ACROSS; i++) fetch(i, top + i / ACROSS, left + i % ACROSS * SPACING);
      prepare();
#pragma unroll
      for (int i = 0; i < DOWN * ACROSS; i++) finish(i, top + i / ACROSS, left + i % ACROSS * SPACING);
    }
  }
}

// Crew is one of the teams.
struct Crew : Finisher {
  Memory& m;
  const Tiling& g;
  I first_out;

  // Only chunks that need work pass through registers. Of the tiles that need a pixel, the one that has
  // its result stores what Before does.
  INLINE void read(const T* x, const Before& before, const Tile& tile, bool stores) const {
    const int plane = member % IN_LANES;
    const View inputs = tile.inputs(8 * plane);
    const auto wanted = [&](I row, I column) { return row < PATCH_1 && column < PATCH_2 && plane < PLANES; };
    const auto to = [&](I row, I column, int piece = 0) {
      uint4* start = chunks + plane / ROW_PLANES * PANEL_CHUNKS + (row * PATCH_2 + column) * ROW;
      return Rows<ROW>::place(start, piece * ROW_PLANES + plane % ROW_PLANES);
    };
    Pair pairs[READS_1 * READS_2];
    Before::Loaded<8> loaded[READS_1 * READS_2];
    Before::Channel channels[8];
    in_batches<PATCH_1, PATCH_2, IN_LANES, READS_1, READS_2>([&](int i, I row, I column) {
      const Place p = inputs.place(row, column, wanted(row, column));
      if constexpr (THIN) pairs[i] = inputs.pair(x, row * STRIDE_1 + plane, column * STRIDE_2, wanted(row, column));
      else if constexpr (Before::PRESENT) loaded[i] = before.fetch<8>(p.at, p.present);
      else if (wanted(row, column)) fetch(shared_address(to(row, column)), x, p.at, p.present);
    }, [&] { m.before.get(channels); }, [&](int i, I row, I column) {
      const Place p = inputs.place(row, column, wanted(row, column));
      const bool owned = p.present && Tile::has(row + g.rows.first, column + g.columns.first);
      Eight eight = pairs[i].eight();
      before.run<T, 8>(eight, loaded[i], channels, p.at, owned && stores, nullptr);
      if (Before::PRESENT && !p.present) eight = {};
#pragma unroll
      for (int piece = 0; piece < PIECES; piece++)
        if ((THIN || Before::PRESENT) && wanted(row, column)) *to(row, column, piece) = piece_of(eight, piece);
    });
  }

  // prefetch brings a patch to the cache, where a read does not wait behind the results that leave for memory.
  INLINE void prefetch(const T* x, const Tile& tile) const {
    constexpr int SHARERS = THIN ? 16 / PIECES : 1, LINE = 64;  // the pixels in a line of the cache, and its elements
    constexpr int ACROSS = (PATCH_2 * STRIDE_2 + SHARERS - 1) / SHARERS;
    const View inputs = tile.inputs(0);
#pragma unroll 1
    for (u32 i = member; i < PATCH_1 * STRIDE_1 * ACROSS * PANELS; i += TEAM) {
      const Place p = inputs.place(i / PANELS / ACROSS, i / PANELS % ACROSS * SHARERS + SHARERS / 2, true);
      if (p.present) asm volatile("prefetch.global.L2 [%0];" ::"l"(x + (THIN ? p.at * CHANNELS : p.at + i % PANELS * LINE)));
    }
  }

  // multiply replaces the patch with its first results. It calls started once all products are.
  template <int COUNT, class Started> INLINE void multiply(const Bias& bias, Started started) const {
    float sums[COUNT / 2];
    bias.start(sums);
    const Rows<FILTER_ROW> weights(m.weights);
    const Rows<ROW> patch(chunks);
    begin_products();
#pragma unroll
    for (int i = 0; i < TAPS * PLANES; i += 2) {
      const int tap = i / PLANES, plane = i % PLANES, panel = plane / ROW_PLANES;
      const int position = tap / TAPS_2 * SPACING_1 * PATCH_2 + tap % TAPS_2 * SPACING_2;
      const int in_filter = tap * TAP_CHUNKS + (TURNED ? plane * COLUMNS : panel * ROW * COLUMNS + plane % ROW_PLANES);
      const int in_patch = panel * PANEL_CHUNKS + position * ROW + plane % ROW_PLANES;
#pragma unroll
      for (int n = 0; n < PRODUCTS; n++)
        wgmma(sums, weights.from(in_filter + n / 2 * ROW_PLANES), patch.from(in_patch + n % 2 * ROW_PLANES));
    }
    end_products();
    started();
    await_products<0>();
    put(sums);
  }

  INLINE void write(T* y, const T* residual, const After& after, const Tile& tile, Totals<After, 8>& totals) const {
    const View view = tile.results(first_out + member % OUT_LANES * 8);
    Pending pending[WRITES_1 * WRITES_2];
    After::Channel channels[8];
    in_batches<TILE_1, TILE_2, OUT_LANES, WRITES_1, WRITES_2>([&](int i, I row, I column) {
      pending[i].fetch(residual, after, view.place(row, column, Tile::has(row, column)));
    }, [&] { m.after.get(channels); }, [&](int i, I row, I column) {
      const bool has = Tile::has(row, column);
      pending[i].end(result(row * PATCH_2 + column, has, pending[i].addend), y, after, channels, view.place(row, column, has), totals);
    });
  }
};

KERNEL __launch_bounds__(THREADS, 1) conv_patch(const T* x, const T* filter, T* y, const T* bias, const T* residual,
                                                const GRID_CONSTANT Tiling g, bool constant_filter,
                                                const GRID_CONSTANT Before before, const GRID_CONSTANT After after, float* partial) {
  Memory& m = *(Memory*)dynamic_shared;
  I part = blockIdx.x;
  const I first_out = peel(part, g.groups) * COLUMNS, turns = Tile::turns(g, part);
  const int index = warpgroup();
  const Crew team = {{m.teams[index], index}, m, g, first_out};

  if (!constant_filter) await_inputs();
  stage_filter(m, filter, g, first_out);
  await_inputs();
  const Bias shift(bias, first_out, g.out);
  m.before.set(before, threadIdx.x, 0, g.in);
  if (!After::SAMPLED) m.after.set(after, THREADS - 1 - threadIdx.x, first_out, g.out);
  if (Before::PRESENT) __syncthreads();

  Totals<After, 8> totals;
  I turn = After::SAMPLED && team.index == TEAMS - 1 ? -1 : team.index;
#pragma unroll 1
  for (bool opening = true; opening || turn < turns; opening = false, turn += TEAMS) {
    const Tile tile(g, part, min(turn, turns - 1));
    if (turn < turns) team.read(x, before, tile, first_out == 0 && turn >= 0);
    end_fetches();
    await_fetches<0>();
    publish_factors();
    if (opening) {
      __syncthreads();
      if constexpr (After::SAMPLED) {
        if (turn < 0) {
          team.multiply<8>(shift, [] {});
          team.sample(m.after, after, 0, residual, first_out, g.out);
        }
        __syncthreads();
      }
      if (turn < 0 || turn >= turns) continue;
    } else {
      team.sync();
    }
    if (turn > 0) team.await_turn();
    team.multiply<PIXELS>(shift, [&] { if (turn + 1 < turns) team.pass_turn(1); });
    if (!Before::PRESENT && turn + TEAMS < turns) team.prefetch(x, Tile(g, part, turn + TEAMS));
    team.write(y, residual, after, tile, totals);
    team.sync();
  }

  if constexpr (After::SUMS > 0) {
    totals.fold_lanes<OUT_LANES, 32>();
    __syncthreads();
    if (threadIdx.x % 32 < OUT_LANES) totals.share(threadIdx.x / 32, threadIdx.x % 32 * 8, 8 * OUT_LANES);
    __syncthreads();  // collect has one too, but with that alone racecheck reports hazards across it
    totals.collect(partial, THREADS / 32, 8 * OUT_LANES, part, first_out, g.out);
  }
}
