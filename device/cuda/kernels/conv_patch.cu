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
// An odd number of chunks for each pixel of the results spreads them over the banks.
constexpr int RESULT_CHUNKS = PIECES * (OUT_LANES + OUT_LANES % 2) + 1;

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
struct Crew {
  Memory& m;
  const Tiling& g;
  I first_out;
  int index = warpgroup(), member = threadIdx.x % TEAM;

  INLINE uint4* chunks() const { return m.teams[index]; }
  INLINE void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + index), "n"(TEAM) : "memory"); }

  // Teams that shared the tensor cores evenly would all wait for memory at once.
  INLINE void await_turn() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + TEAMS + index), "n"(2 * TEAM) : "memory"); }
  INLINE void end_turn() const { asm volatile("bar.arrive %0, %1;" ::"r"(1 + TEAMS + (index + 1) % TEAMS), "n"(2 * TEAM) : "memory"); }

  // Only chunks that need work pass through registers. Of the tiles that need a pixel, the one that has
  // its result stores what Before does.
  INLINE void read(const T* x, const Before& before, const Tile& tile, bool stores) const {
    const int plane = member % IN_LANES;
    const View inputs = tile.inputs(8 * plane);
    const auto wanted = [&](I row, I column) { return row < PATCH_1 && column < PATCH_2 && plane < PLANES; };
    const auto to = [&](I row, I column, int piece = 0) {
      uint4* start = chunks() + plane / ROW_PLANES * PANEL_CHUNKS + (row * PATCH_2 + column) * ROW;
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
  template <int COUNT, class Started> INLINE void multiply(const float (&bias)[2], Started started) const {
    float sums[COUNT / 2];
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++) sums[i] = bias[i / 2 % 2];
    const Rows<FILTER_ROW> weights(m.weights);
    const Rows<ROW> patch(chunks());
    pin(sums);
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
    pin(sums);
    sync();
    if (member / 32 * 2 < OUT_LANES) transpose(sums);
    sync();
  }

  // transpose puts a warp's sixteen channels of each pixel side by side.
  template <int N> INLINE void transpose(const float (&sums)[N]) const {
#pragma unroll
    for (int i = 0; i < N; i += 4) {
      uint4* eight_pixels = chunks() + 2 * i * RESULT_CHUNKS + member / 32 * 2 * PIECES;
      if constexpr (PIECES == 1) {
        const u32 upper = narrow_pair<T>(sums[i], sums[i + 1]), lower = narrow_pair<T>(sums[i + 2], sums[i + 3]);
        asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                     ::"r"(shared_address(eight_pixels + member % 8 * RESULT_CHUNKS + member / 8 % 2)), "r"(upper), "r"(lower) : "memory");
      } else {
#pragma unroll
        for (int j = 0; j < 4; j++)
          ((float*)(eight_pixels + (member % 4 * 2 + j % 2) * RESULT_CHUNKS))[j / 2 * 8 + member % 32 / 4] = sums[i + j];
      }
    }
  }

  INLINE View results(const Tile& tile) const { return tile.results(first_out + member % OUT_LANES * 8); }

  static INLINE Eight addend(const T* residual, Place p) { return RESIDUAL ? read_raw<8>(residual + p.at, p.present) : Eight{}; }

  INLINE Eight result(I row, I column, const Eight& addend) const {
    const Eight* pixel = (const Eight*)(chunks() + (row * PATCH_2 + column) * RESULT_CHUNKS);
    const Eight sums = Tile::has(row, column) ? pixel[member % OUT_LANES] : Eight{};
    Pack<float, 8> values = widened<T, 8>(sums);
#pragma unroll
    for (int j = 0; j < 8; j++) {
      if (RESIDUAL) values.at[j] += widened<T, 8>(addend).at[j];
      if (RELU) values.at[j] = ReLU(values.at[j]);
    }
    return RESIDUAL || RELU ? narrowed<T>(values) : sums;
  }

  INLINE void write(T* y, const T* residual, const After& after, const Tile& tile, Totals<After, 8>& totals) const {
    const View view = results(tile);
    Eight addends[WRITES_1 * WRITES_2];
    After::Loaded<8> loaded[WRITES_1 * WRITES_2];
    After::Channel channels[8];
    in_batches<TILE_1, TILE_2, OUT_LANES, WRITES_1, WRITES_2>([&](int i, I row, I column) {
      const Place p = view.place(row, column, Tile::has(row, column));
      addends[i] = addend(residual, p);
      loaded[i] = after.fetch<8>(p.at, p.present);
    }, [&] { m.after.get(channels); }, [&](int i, I row, I column) {
      const Place p = view.place(row, column, Tile::has(row, column));
      Eight eight = result(row, column, addends[i]);
      write_raw<8>(y + p.at, eight, p.present && (!After::PRESENT || y));
      after.run<T, 8>(eight, loaded[i], channels, p.at, p.present, totals.sums);
    });
  }

  // sample gives After the first pixel's results. This must have the first patch.
  INLINE void sample(const float (&bias)[2], const T* residual, const After& after, const Tile& tile) const {
    multiply<8>(bias, [] {});
    if (member >= OUT_LANES) return;
    const Pack<float, 8> values = widened<T, 8>(result(0, 0, addend(residual, results(tile).place(0, 0, true))));
#pragma unroll
    for (int j = 0; j < 8; j++) m.after.set(after, 8 * member + j, first_out, g.out, values.at[j]);
  }
};

// Y may be null if After needs it alone.
KERNEL __launch_bounds__(THREADS, 1) conv_patch(const T* x, const T* filter, T* y, const T* bias, const T* residual,
                                                const GRID_CONSTANT Tiling g, bool constant_filter,
                                                const GRID_CONSTANT Before before, const GRID_CONSTANT After after, float* partial) {
  Memory& m = *(Memory*)dynamic_shared;
  I part = blockIdx.x;
  const I first_out = peel(part, g.groups) * COLUMNS, turns = Tile::turns(g, part);
  const Crew team = {m, g, first_out};

  if (!constant_filter) await_inputs();
  stage_filter(m, filter, g, first_out);
  await_inputs();
  float shift[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const I channel = first_out + team.member / 32 * 16 + 8 * i + team.member % 32 / 4;
    shift[i] = bias && channel < g.out ? widen(bias[channel]) : 0;
  }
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
        if (turn < 0) team.sample(shift, residual, after, tile);
        __syncthreads();
      }
      if (turn < 0 || turn >= turns) continue;
    } else {
      team.sync();
    }
    if (turn > 0) team.await_turn();
    team.multiply<PIXELS>(shift, [&] { if (turn + 1 < turns) team.end_turn(); });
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
