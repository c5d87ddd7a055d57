// Depthwise convolution and its gradients. A thread keeps V channels of the filter, or of
// its gradient, in registers, and takes tile after tile of TILE_1 × TILE_2 results. It reads
// the patch under a tile once, AHEAD rows before it needs them. A block is blockDim.x
// neighbouring vectors of channels by blockDim.y tiles.
//
// A small filter waits for memory alone, and its threads read their patches themselves. A
// large one has no instructions to spare for addresses and edges. Then STAGED is set, and the
// block copies the patch under a region of DOWN × ACROSS tiles to shared memory.
//
// The pixels of a tile and of its patch lie a dilation apart, so the code is that of an
// undilated filter. The input's gradient is the convolution with the filter turned around;
// at a stride it has SPREAD set, as if there were zeros between its inputs.

constexpr int THREADS = 128, TAPS = KERNEL_1 * KERNEL_2;

struct Axis {
  Divisor<I> regions, dilation;
  I inputs, outputs;
  I first_input, first_output;  // of the first region
};

struct Geometry {
  Axis rows, columns;
  I channels, regions;
  Divisor<I> groups;  // of a block's channels
  I parts;            // the blocks that have the same channels
};

// Reach relates a run of results to its inputs, along one axis.
template <int WIDTH, int STRIDE, int TILE> struct Reach {
  static constexpr int LEAD = (WIDTH - 1) / STRIDE;
  static constexpr int last_input(int out) { return SPREAD ? out / STRIDE + LEAD : out * STRIDE + WIDTH - 1; }
  static constexpr int tap(int in, int out) { return SPREAD ? (in - LEAD) * STRIDE + WIDTH - 1 - out : in - out * STRIDE; }
  static constexpr bool joins(int in, int out) { return 0 <= tap(in, out) && tap(in, out) < WIDTH; }
  static constexpr int INPUTS = last_input(TILE - 1) + 1;
  static constexpr int ADVANCE = SPREAD ? TILE / STRIDE : TILE * STRIDE;  // from one run's inputs to the next's

  I input, output;  // where they start

  // This peels the axis off a region's number.
  INLINE Reach(I& region, const Axis& axis) {
    I run = peel(region, axis.regions);
    const I phase = peel(run, axis.dilation);
    const I start = run * TILE * axis.dilation.value + phase;
    input = axis.first_input + (SPREAD ? start / STRIDE : start * STRIDE);
    output = axis.first_output + start;
  }
};
typedef Reach<KERNEL_1, STRIDE_1, TILE_1> Rows;
typedef Reach<KERNEL_2, STRIDE_2, TILE_2> Columns;
typedef Reach<KERNEL_1, STRIDE_1, TILE_1 * DOWN> RegionRows;
typedef Reach<KERNEL_2, STRIDE_2, TILE_2 * ACROSS> RegionColumns;

typedef Raw<T, V> Stored;
typedef Pack<float, V> Vector;

// Lattice is some channels of the pixels of an image, from a corner on.
struct Lattice {
  const Geometry& g;
  I image, top, left, height, width, channel;

  INLINE Lattice from(int row, int column) const {
    return {g, image, top + row * g.rows.dilation.value, left + column * g.columns.dilation.value, height, width, channel};
  }
  INLINE bool has(int row, int column) const {
    const Lattice pixel = from(row, column);
    return ((u32)pixel.top < height) & ((u32)pixel.left < width);
  }
  INLINE I place() const { return (image * height + top) * width + left; }
  INLINE u32 element(int row, int column) const { return (u32)from(row, column).place() * g.channels + channel; }
  INLINE Stored* at(const T* array, int row, int column) const {
    const T* corner = array + (i64)place() * g.channels + channel;
    const T* start = corner + (i64)row * (g.rows.dilation.value * width * g.channels);
    return (Stored*)(start + (i64)column * (g.columns.dilation.value * g.channels));
  }
};

// Region has no results, and zeros for inputs, in channels past the last.
struct Region {
  Lattice inputs, results;

  static INLINE Region numbered(I index, const Geometry& g, I channel) {
    const RegionColumns columns(index, g.columns);
    const RegionRows rows(index, g.rows);
    const bool present = channel < g.channels;
    return {{g, index, rows.input, columns.input, present ? g.rows.inputs : 0, g.columns.inputs, channel},
            {g, index, rows.output, columns.output, present ? g.rows.outputs : 0, g.columns.outputs, channel}};
  }
};

// Share is a block's place. Those that have the same regions are neighbours.
struct Share {
  I part, first_channel;

  INLINE Share(const Geometry& g) : part(blockIdx.x) { first_channel = peel(part, g.groups) * blockDim.x * V; }
  INLINE I channel() const { return first_channel + threadIdx.x * V; }
  INLINE I real_channel(const Geometry& g) const { return min(channel(), g.channels - V); }
};

// Global reads a tensor, and zeros around it.
struct Global {
  const T* array;
  Lattice lattice;

  INLINE Stored read(int row, int column) const {
    const Stored* p = lattice.at(array, row, column);
    return lattice.has(row, column) ? *p : Stored{};
  }
};

// Computed has Before make a patch, or for a filter's gradient a tile of the output's. Of the tiles
// that need a pixel of a patch, the one that stores it has it within ADVANCE of its own (OWN_1, OWN_2).
struct Computed {
  const Before& before;
  const Before::Channel (&channels)[V];
  Lattice lattice;
  bool stores;

  INLINE Before::Loaded<V> read(int row, int column) const {
    return before.fetch<V>(lattice.element(row, column), lattice.has(row, column));
  }
};

// input_of completes what a patch has read.
template <class Patch> INLINE Stored input_of(const Patch&, Stored stored, int row, int column) { return stored; }
INLINE Stored input_of(const Computed& patch, const Before::Loaded<V>& loaded, int row, int column) {
  const bool present = patch.lattice.has(row, column);
  const bool owned = FILTER_GRAD || ((u32)(row - OWN_1) < Rows::ADVANCE && (u32)(column - OWN_2) < Columns::ADVANCE);
  Stored input;
  patch.before.run<T, V>(input, loaded, patch.channels, patch.lattice.element(row, column), patch.stores && owned && present, nullptr);
  return present ? input : Stored{};
}

// Source is what Before makes, or else what is in memory.
struct Source {
  const Before& before;
  Before::Channel channels[V];

  INLINE Source(const Before& before, const Geometry& g, const Share& share) : before(before) {
#pragma unroll
    for (int j = 0; j < V; j++) channels[j] = before.channel(share.real_channel(g) + j, 0);
  }

  template <class Patch> INLINE auto of(const Patch& patch, bool stores) const {
    if constexpr (Before::PRESENT) return Computed{before, channels, patch.lattice, stores};
    else return patch;
  }
};

// each_tile calls take(patch, gradients, results) for each of a thread's tiles. Only a
// filter's gradient has dy.
#if !STAGED
template <class Take> INLINE void each_tile(const T* x, const T* dy, const Geometry& g, const Share& share, Take take) {
  if (share.channel() >= g.channels) return;
#pragma unroll 1
  for (I index = share.part * blockDim.y + threadIdx.y; index < g.regions; index += g.parts * blockDim.y) {
    // The input's gradient comes next, and starts where this has left the cache.
    const Region tile = Region::numbered(FILTER_GRAD ? g.regions - 1 - index : index, g, share.channel());
    take(Global{x, tile.inputs}, Global{dy, tile.results}, tile.results);
  }
}

#else
constexpr int LANES = THREADS / (DOWN * ACROSS), CHUNKS = LANES * sizeof(Stored) / 16;  // in a pixel

// Staged reads a copy of HEIGHT × WIDTH pixels in shared memory.
template <int HEIGHT, int WIDTH> struct Staged {
  static constexpr int SIZE = HEIGHT * WIDTH * CHUNKS;
  const Stored* corner;

  INLINE Staged(const uint4* copy, int row, int column) : corner((const Stored*)copy + (row * WIDTH + column) * LANES + threadIdx.x) {}
  INLINE Stored read(int row, int column) const { return corner[(row * WIDTH + column) * LANES]; }

  static INLINE void start_copy(uint4* copy, const T* array, const Lattice& lattice) {
#pragma unroll 2
    for (u32 i = threadIdx.y * LANES + threadIdx.x; i < SIZE; i += THREADS) {
      const Lattice pixel = lattice.from(i / CHUNKS / WIDTH, i / CHUNKS % WIDTH);
      fetch(shared_address(copy + i), array, pixel.place() * pixel.g.channels + pixel.channel, pixel.has(0, 0));
    }
  }
};

// One region is copied while another is used. The start of shared memory stays as it is until all threads are here.
template <class Take> INLINE void each_tile(const T* x, const T* dy, const Geometry& g, const Share& share, Take take) {
  typedef Staged<RegionRows::INPUTS, RegionColumns::INPUTS> Patch;
  typedef Staged<TILE_1 * DOWN, TILE_2 * ACROSS> Gradients;
  constexpr int STAGE = Patch::SIZE + (FILTER_GRAD ? Gradients::SIZE : 0);
  const int row = threadIdx.y / ACROSS * TILE_1, column = threadIdx.y % ACROSS * TILE_2;
  const auto start_copy = [&](I index, int stage) {
    if (index >= g.regions) return;
    const Region region = Region::numbered(index, g, share.first_channel + threadIdx.x % CHUNKS * (16 / sizeof(T)));
    Patch::start_copy(dynamic_shared + stage, x, region.inputs);
    if (FILTER_GRAD) Gradients::start_copy(dynamic_shared + stage + Patch::SIZE, dy, region.results);
    end_fetches();
  };
  start_copy(share.part, STAGE);
#pragma unroll 1
  for (I index = share.part, stage = STAGE; index < g.regions; index += g.parts, stage = STAGE - stage) {
    await_fetches<0>();
    __syncthreads();
    start_copy(index + g.parts, STAGE - stage);
    const Lattice results = Region::numbered(index, g, share.channel()).results.from(row, column);
    if (!results.has(0, 0)) continue;
    const uint4* copy = dynamic_shared + stage;
    take(Patch(copy, row * STRIDE_1, column * STRIDE_2), Gradients(copy + Patch::SIZE, row, column), results);
  }
}
#endif

// sweep calls term(row, column, tap, input) for each tap of each result of a tile, and
// finish(row) after the last of a row.
template <class Patch, class Term, class Finish> INLINE void sweep(const Patch& patch, Term term, Finish finish) {
  decltype(patch.read(0, 0)) stored[Rows::INPUTS][Columns::INPUTS];
#pragma unroll
  for (int r = -AHEAD; r < Rows::INPUTS; r++) {
#pragma unroll
    for (int c = 0; c < Columns::INPUTS; c++)
      if (r + AHEAD < Rows::INPUTS) stored[r + AHEAD][c] = patch.read(r + AHEAD, c);
    if (r < 0) continue;
    Vector inputs[Columns::INPUTS];
#pragma unroll
    for (int c = 0; c < Columns::INPUTS; c++) inputs[c] = widened<T, V>(input_of(patch, stored[r][c], r, c));
#pragma unroll
    for (int row = 0; row < TILE_1; row++) {
      if (Rows::joins(r, row)) {
#pragma unroll
        for (int column = 0; column < TILE_2; column++)
#pragma unroll
          for (int c = 0; c < Columns::INPUTS; c++)
            if (Columns::joins(c, column)) term(row, column, Rows::tap(r, row) * KERNEL_2 + Columns::tap(c, column), inputs[c]);
      }
      if (r == Rows::last_input(row)) finish(row);
    }
  }
}

#if !FILTER_GRAD
// A channel's taps are neighbours, so the filter goes through shared memory to be read in whole lines.
INLINE void read_filter(float (&weights)[V][TAPS], const T* filter, const Geometry& g, const Share& share, bool turned) {
  constexpr int FEWEST_TILES = THREADS / 32, LOADS = (TAPS + FEWEST_TILES - 1) / FEWEST_TILES;
  const int count = min((I)blockDim.x, (g.channels - share.first_channel) / V) * TAPS;
  const auto place = [](int i) -> int { return (i * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; };
  Stored fetched[LOADS];
#pragma unroll
  for (int i = 0; i < LOADS; i++) fetched[i] = ((const Stored*)(filter + share.first_channel * TAPS))[min(place(i), count - 1)];
  Stored* staged = (Stored*)dynamic_shared;
#pragma unroll
  for (int i = 0; i < LOADS; i++)
    if (place(i) < count) staged[place(i)] = fetched[i];
  __syncthreads();

  const T* own = (const T*)(staged + min((int)threadIdx.x * TAPS, count - TAPS));
#pragma unroll
  for (int j = 0; j < V; j++)
#pragma unroll
    for (int tap = 0; tap < (TAPS + 1) / 2; tap++) {
      float near = widen(own[j * TAPS + tap]), far = widen(own[j * TAPS + TAPS - 1 - tap]);
      asm("" : "+f"(near), "+f"(far));  // choosing between addresses would cost more
      weights[j][tap] = turned ? far : near;
      weights[j][TAPS - 1 - tap] = turned ? near : far;
    }
}

// Y may be null if After needs it alone.
KERNEL __launch_bounds__(THREADS, BLOCKS) conv_depthwise(const T* x, const T* filter, T* y, const T* bias, const T* residual,
                                                         const GRID_CONSTANT Geometry g, bool turned, bool constant_filter,
                                                         const GRID_CONSTANT Before before, const GRID_CONSTANT After after,
                                                         float* partial) {
  const Share share(g);
  float weights[V][TAPS];
  if (!constant_filter) await_inputs();
  read_filter(weights, filter, g, share, turned);
  await_inputs();
  const Vector shift = widened<T, V>(read_raw<V>(bias + share.channel(), bias && share.channel() < g.channels));

  const Source source(before, g, share);

  // convolve calls put(row, column, result) for each result of a tile.
  const auto convolve = [&](const auto& patch, const Lattice& results, auto put) {
    Vector sums[TILE_1][TILE_2];
#pragma unroll
    for (int i = 0; i < TILE_1 * TILE_2; i++) sums[i / TILE_2][i % TILE_2] = shift;
    sweep(patch, [&](int row, int column, int tap, const Vector& input) {
#pragma unroll
      for (int j = 0; j < V; j++) sums[row][column].at[j] += input.at[j] * weights[j][tap];
    }, [&](int row) {
#pragma unroll
      for (int column = 0; column < TILE_2; column++) {
        Vector& sum = sums[row][column];
        const Vector addend = widened<T, V>(RESIDUAL ? Global{residual, results}.read(row, column) : Stored{});
#pragma unroll
        for (int j = 0; j < V; j++) {
          if (RESIDUAL) sum.at[j] += addend.at[j];
          if (RELU) sum.at[j] = ReLU(sum.at[j]);
        }
        put(row, column, narrowed<T>(sum));
      }
    });
  };

  Vector sample = {};
  if constexpr (After::SAMPLED) {
    const Region first = Region::numbered(0, g, share.channel());
    convolve(source.of(Global{x, first.inputs}, false), first.results, [&](int row, int column, Stored result) {
      if (row == 0 && column == 0) sample = widened<T, V>(result);
    });
  }
  After::Channel channels[V];
#pragma unroll
  for (int j = 0; j < V; j++) channels[j] = after.channel(share.real_channel(g) + j, sample.at[j]);

  Totals<After, V> totals;
  each_tile(x, nullptr, g, share, [&](const auto& patch, const auto&, const Lattice& results) {
    After::Loaded<V> loaded[TILE_1][TILE_2];
#pragma unroll
    for (int i = 0; i < TILE_1 * TILE_2; i++) {
      const int row = i / TILE_2, column = i % TILE_2;
      loaded[row][column] = after.fetch<V>(results.element(row, column), results.has(row, column));
    }
    convolve(source.of(patch, true), results, [&](int row, int column, Stored result) {
      const bool present = results.has(row, column);
      Stored* to = results.at(y, row, column);
      if (present && (!After::PRESENT || y)) *to = result;
      after.run<T, V>(result, loaded[row][column], channels, results.element(row, column), present, totals.sums);
    });
  });

  if constexpr (After::SUMS > 0) {
    __syncthreads();
    totals.share(threadIdx.y, threadIdx.x * V, blockDim.x * V);
    totals.collect(partial, blockDim.y, blockDim.x * V, share.part, share.first_channel, g.channels);
  }
}

#else
INLINE void add_products(float (&sums)[V][TAPS], int tap, const Vector& input, Stored gradient) {
#pragma unroll
  for (int j = 0; j < V; j++) sums[j][tap] += input.at[j] * widened<T, V>(gradient).at[j];
}

// A block sums over its tiles, into its channels of partial[part].
KERNEL __launch_bounds__(THREADS, BLOCKS) conv_depthwise_filter_grad(const T* x, const T* dy, float* partial,
                                                                     const GRID_CONSTANT Geometry g, const GRID_CONSTANT Before before) {
  const Share share(g);
  float sums[V][TAPS] = {};
  await_inputs();
  const Source source(before, g, share);

  each_tile(x, dy, g, share, [&](const auto& patch, const auto& in_memory, const Lattice&) {
    const auto gradients = source.of(in_memory, true);
    decltype(gradients.read(0, 0)) loaded[TILE_1][TILE_2];
    Stored stored[TILE_1][TILE_2];
#pragma unroll
    for (int i = 0; i < TILE_1 * TILE_2; i++) loaded[i / TILE_2][i % TILE_2] = gradients.read(i / TILE_2, i % TILE_2);
    sweep(patch, [&](int row, int column, int tap, const Vector& input) {
      if (tap == 0) stored[row][column] = input_of(gradients, loaded[row][column], row, column);
      add_products(sums, tap, input, stored[row][column]);
    }, [](int) {});
  });

  // The zeros that stand for results past an image's edge make NaN of an input that is not
  // finite. Then the block starts again, and leaves them out.
  bool spoiled = false;
#pragma unroll
  for (int i = 0; i < V * TAPS; i++) spoiled |= isnan(sums[i / TAPS][i % TAPS]);
  if (__syncthreads_or(spoiled)) {
#pragma unroll
    for (int i = 0; i < V * TAPS; i++) sums[i / TAPS][i % TAPS] = 0;
    each_tile(x, dy, g, share, [&](const auto& patch, const auto& in_memory, const Lattice& results) {
      const auto gradients = source.of(in_memory, false);
#pragma unroll 1
      for (int i = 0; i < TILE_1 * TILE_2; i++) {
        const int row = i / TILE_2, column = i % TILE_2;
        if (!results.has(row, column)) continue;
        const Stored gradient = input_of(gradients, gradients.read(row, column), row, column);
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
          const Stored input = patch.read(row * STRIDE_1 + tap / KERNEL_2, column * STRIDE_2 + tap % KERNEL_2);
          add_products(sums, tap, widened<T, V>(input), gradient);
        }
      }
    });
    __syncthreads();
  }

  float* shares = (float*)dynamic_shared;  // [blockDim.y, channels, TAPS]
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, pitch = blockDim.x * V * TAPS;
#pragma unroll
  for (int i = 0; i < V * TAPS; i++) shares[thread * V * TAPS + i] = sums[i / TAPS][i % TAPS];
  __syncthreads();
  partial += ((i64)share.part * g.channels + share.first_channel) * TAPS;
  const int count = min(pitch, (g.channels - share.first_channel) * TAPS);
  for (int i = thread; i < count; i += blockDim.x * blockDim.y) {
    float total = 0;
#pragma unroll 4
    for (int k = 0; k < blockDim.y; k++) total += shares[k * pitch + i];
    partial[i] = total;
  }
}
#endif
