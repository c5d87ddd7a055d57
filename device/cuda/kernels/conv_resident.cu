// Convolution with a filter so small that reading the image takes longer than multiplying it,
// and the input's gradient at a stride of 1, for which the filter is TURNED. A block keeps the
// filter of some output channels in shared memory. Its warps go their own ways, each through
// tile after tile of TILES × 8 pixels, which they read straight into the registers that the
// tensor cores take. So the loops Before and After cost no more than their own arithmetic.
//
// A step is 32 input channels of one tap. Lane (g, t) reads eight of them for pixel g of every
// eight, DEEP steps before it needs them. It ends with CHUNKS times V channels of pixels 2t and 2t+1.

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

// Windows locates what a lane reads of a tile.
struct Windows {
  I first, corner[TILES], top[TILES], left[TILES];

  INLINE Windows(const Geometry& g, I first) : first(first) {
#pragma unroll
    for (int n = 0; n < TILES && !POINTWISE; n++) {
      I image = min(pixel(n), g.pixels - 1);
      left[n] = peel(image, g.columns.outputs) * g.columns.stride + g.columns.first;
      top[n] = peel(image, g.rows.outputs) * g.rows.stride + g.rows.first;
      corner[n] = (image * g.rows.inputs + top[n]) * g.columns.inputs + left[n];
    }
  }

  INLINE I pixel(int n) const { return first + 8 * n + threadIdx.x % 32 / 4; }

  INLINE Place place(const Geometry& g, int n, I step) const {
    const I lane_channel = threadIdx.x % 4 * 8;
    if constexpr (POINTWISE) {
      const I channel = step * STEP + lane_channel;
      return {(u32)pixel(n) * g.in + channel, pixel(n) < g.pixels && channel < g.in};
    }
    const I channel = peel(step, g.steps_in_tap) * STEP + lane_channel;
    const bool counts = (step < g.taps) & (channel < g.in);
    const I across = peel(step, g.columns.taps) * g.columns.dilation, down = step * g.rows.dilation;
    const bool inside = ((u32)(top[n] + down) < g.rows.inputs) & ((u32)(left[n] + across) < g.columns.inputs);
    return {(u32)(corner[n] + down * g.columns.inputs + across) * g.in + channel, counts && inside};
  }
};

// Memory divides the shared memory.
struct Memory {
  uint4* weights;           // [steps, CHUNKS, SLICES, 2, lanes]
  Before::Channel* before;  // [steps, 8, t]
  After::Channel* after;    // [CHUNKS, V, g]
  float* bias;              // [COLUMNS]
  float* samples;           // [COLUMNS]

  INLINE Memory(const Geometry& g) {
    weights = dynamic_shared;
    bias = (float*)(weights + g.steps * STEP * COLUMNS / 8);
    samples = bias + COLUMNS;
    after = (After::Channel*)(samples + COLUMNS);
    before = (Before::Channel*)(after + COLUMNS);
  }
};

// stage_filter lays the filter out as the left operands of mma: rows g and g+8 of a slice are
// neighbouring channels.
INLINE void stage_filter(uint4* weights, const T* filter, const Geometry& g, I first_out) {
  const int lane = threadIdx.x % 32;
#pragma unroll 2
  for (I unit = threadIdx.x / 32; unit < g.steps * CHUNKS; unit += WARPS) {
    I tap = unit / CHUNKS;
    const I channel = peel(tap, g.steps_in_tap) * STEP + lane % 4 * 8;
    const I column = first_out + (unit % CHUNKS * 8 + lane / 4) * V;
    const bool present = tap < g.taps && channel < g.in && column < g.out;
    u32 pairs[V][4];  // of input channels
    if constexpr (TURNED) {
      Pack<u32, SLICES> rows[8];
#pragma unroll
      for (int k = 0; k < 8; k++)
        rows[k] = from_bits<Pack<u32, SLICES>>(read_raw<V>(filter + ((channel + k + 1) * g.taps - 1 - tap) * g.out + column, present));
#pragma unroll
      for (int i = 0; i < 4 * V; i++) {
        const int v = i / 4, k = i % 4 * 2;
        pairs[v][k / 2] = __byte_perm(rows[k].at[v / 2], rows[k + 1].at[v / 2], v % 2 ? 0x7632 : 0x5410);
      }
    } else {
#pragma unroll
      for (int v = 0; v < V; v++) {
        const uint4 row = read_raw<8>(filter + ((column + v) * g.taps + tap) * g.in + channel, present);
        pairs[v][0] = row.x, pairs[v][1] = row.y, pairs[v][2] = row.z, pairs[v][3] = row.w;
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * SLICES; i++) {
      const int v = i / 2 * 2, k = i % 2 * 2;
      weights[(unit * 2 * SLICES + i) * 32 + lane] = {pairs[v][k], pairs[v + 1][k], pairs[v][k + 1], pairs[v + 1][k + 1]};
    }
  }
}

INLINE void stage_before(const Memory& m, const Before& before, const Geometry& g) {
#pragma unroll 2
  for (I c = threadIdx.x; Before::PRESENT && c < g.steps * STEP; c += THREADS)
    m.before[c / STEP * STEP + c % 8 * 4 + c % STEP / 8] = before.channel(min(c, g.in - 1), 0);
}

INLINE void stage_after(const Memory& m, const After& after, const Geometry& g, I first_out) {
  const int c = threadIdx.x;
  if (After::PRESENT && c < COLUMNS)
    m.after[(c / (8 * V) * V + c % V) * 8 + c / V % 8] = after.channel(min(first_out + c, g.out - 1), After::SAMPLED ? m.samples[c] : 0);
}

// Fetched is a lane's share of a step, as it comes from memory.
struct Fetched {
  uint4 x[TILES];
  Before::Loaded<8> loaded[TILES];

  INLINE void fetch(const T* image, const Before& before, const Windows& w, const Geometry& g, I step) {
#pragma unroll
    for (int n = 0; n < TILES; n++) {
      const Place p = w.place(g, n, step);
      if constexpr (Before::PRESENT) loaded[n] = before.fetch<8>(p.at, p.present);
      else x[n] = read_raw<8>(image + p.at, p.present);
    }
  }

  // yield gives the right operands of mma. Of all the blocks that compute them, one stores what Before does.
  INLINE void yield(uint4 (&b)[TILES], const Memory& m, const Before& before, const Windows& w, const Geometry& g, I step, bool stores) {
    Before::Channel channels[8];
#pragma unroll
    for (int j = 0; j < 8 && Before::PRESENT; j++) channels[j] = m.before[step * STEP + j * 4 + threadIdx.x % 4];
#pragma unroll
    for (int n = 0; n < TILES; n++) {
      if constexpr (Before::PRESENT) {
        const Place p = w.place(g, n, step);
        before.run<T, 8>(b[n], loaded[n], channels, p.at, p.present && stores, nullptr);
        if (!p.present) b[n] = {};
      } else {
        b[n] = x[n];
      }
    }
  }
};

// Twin is what a 1×1 filter's gradient needs, where it is made together with the input's.
struct Twin {
  const T* x;
  float* partial;  // [parts, g.in, g.out]
  I start;         // of its sums in shared memory
  I lanes;         // those with a lower t have columns
};

// Each warp adds to a FilterGradient of its own, in shared memory. The rows are a step's channels, which come
// from the operands of the other product. The columns are those of x, which a lane reads as it would write results.
struct FilterGradient {
  static constexpr int BLOCKS = CHUNKS * V;      // of 16 × 8 sums, for each half of a step
  static constexpr int PAIRS = (TILES + 1) / 2;  // of tiles, whose pixels make one product
  const Twin& twin;
  const Geometry& g;
  I first_out;
  Raw<T, V> fetched[RESULTS];
  uint2 columns[BLOCKS][PAIRS];

  // A warp's sums are [steps, 2, BLOCKS, g, t].
  INLINE I block_size() const { return 8 * twin.lanes; }
  INLINE I size() const { return (g.in + STEP - 1) / STEP * 2 * BLOCKS * block_size(); }
  INLINE Pack<float, 4>* sums(int warp) const { return (Pack<float, 4>*)dynamic_shared + twin.start + warp * size(); }

  INLINE void clear() const {
    for (I i = threadIdx.x; i < WARPS * size(); i += THREADS) sums(0)[i] = {};
  }

  INLINE void fetch(I first) {
#pragma unroll
    for (int i = 0; i < RESULTS; i++) {
      const Place p = place_of_result(g, first, first_out, i);
      fetched[i] = read_raw<V>(twin.x + p.at, p.present);
    }
  }

  // advance takes up the tile that has been fetched, and fetches the one from a pixel on.
  INLINE void advance(I next) {
    const auto two_pixels = [&](int block, int n) {
      const auto word = [&](int i) { return from_bits<Pack<u32, V / 2>>(fetched[(block / V * TILES + n) * 2 + i]).at[block % V / 2]; };
      return __byte_perm(word(0), word(1), block % 2 ? 0x7632 : 0x5410);
    };
#pragma unroll
    for (int block = 0; block < BLOCKS; block++)
#pragma unroll
      for (int n = 0; n < TILES; n += 2) columns[block][n / 2] = {two_pixels(block, n), two_pixels(block, n + 1)};
    fetch(next);
  }

  static INLINE u32 transposed(const uint4& eight, int word) {
    u32 pair;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(pair) : "r"(from_bits<Pack<u32, 4>>(eight).at[word]));
    return pair;
  }

  INLINE void add(const uint4 (&b)[TILES], I step) const {
    if (step * STEP >= g.in) return;
    const int lane = threadIdx.x % 32;
    const bool present = lane % 4 < twin.lanes;
    Pack<float, 4>* own = sums(threadIdx.x / 32) + step * 2 * BLOCKS * block_size() + lane / 4 * twin.lanes + lane % 4;
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
      uint4 rows[PAIRS];
#pragma unroll
      for (int n = 0; n < TILES; n += 2)
        rows[n / 2] = {transposed(b[n], word), transposed(b[n], word + 1), transposed(b[n + 1], word), transposed(b[n + 1], word + 1)};
#pragma unroll
      for (int block = 0; block < BLOCKS; block++) {
        Pack<float, 4> part = {};
#pragma unroll
        for (int n = 0; n < PAIRS; n++) mma(part.at, rows[n], columns[block][n]);
        float* at = own[(word / 2 * BLOCKS + block) * block_size()].at;
        if (present) store(at, plus(load<4>(at), part));
      }
    }
  }

  static INLINE Pack<float, 4> plus(Pack<float, 4> a, const Pack<float, 4>& b) {
#pragma unroll
    for (int j = 0; j < 4; j++) a.at[j] += b.at[j];
    return a;
  }

  // collect has the whole block add up its warps' sums.
  INLINE void collect(I part) const {
    for (I i = threadIdx.x; i < size(); i += THREADS) {
      Pack<float, 4> total = {};
#pragma unroll
      for (int warp = 0; warp < WARPS; warp++) total = plus(total, load<4>(sums(warp)[i].at));
      const I t = i % twin.lanes, row = i / twin.lanes % 8, block = i / block_size() % BLOCKS, half = i / block_size() / BLOCKS;
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const I channel = half / 2 * STEP + row / 2 * 8 + half % 2 * 4 + j / 2 * 2 + row % 2;
        const I column = first_out + (block / V * 8 + 2 * t + j % 2) * V + block % V;
        if (channel < g.in && column < g.out) twin.partial[((i64)part * g.in + channel) * g.out + column] = total.at[j];
      }
    }
  }
};

// FINISH says whether there is an epilogue. Y may be null if After needs it alone.
KERNEL __launch_bounds__(THREADS, 1) conv_resident(const T* x, const T* filter, T* y, const T* bias, const T* residual, bool relu,
                                                   const GRID_CONSTANT Geometry g, bool constant_filter,
                                                   const GRID_CONSTANT Before before, const GRID_CONSTANT After after, float* partial,
                                                   const GRID_CONSTANT Twin twin) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Memory m(g);
  I part = blockIdx.x;
  const I first_out = peel(part, g.groups) * COLUMNS;
  I turn = warp - After::SAMPLED;
  Windows next(g, first_pixel(g, part, turn));
  FilterGradient filter_gradient = {twin, g, first_out};

  if constexpr (TWIN) filter_gradient.clear();
  if (constant_filter) stage_filter(m.weights, filter, g, first_out);
  await_inputs();
  if constexpr (TWIN) filter_gradient.fetch(next.first);
  Fetched ring[DEEP];
#pragma unroll
  for (int d = 0; d < DEEP; d++) ring[d].fetch(x, before, next, g, d);
  if (!constant_filter) stage_filter(m.weights, filter, g, first_out);
  stage_before(m, before, g);
  if (!After::SAMPLED) stage_after(m, after, g, first_out);
  if (const int c = threadIdx.x; FINISH && c < COLUMNS) m.bias[c] = bias && first_out + c < g.out ? widen(bias[first_out + c]) : 0;
  __syncthreads();

  Totals<After, V> totals[CHUNKS];
#pragma unroll 1
  for (bool sampling = After::SAMPLED; sampling || next.first < g.pixels; sampling = false, turn += WARPS) {
    const Windows tile = next;
    const auto result = [&](int i) { return place_of_result(g, tile.first, first_out, i); };
    if constexpr (TWIN) filter_gradient.advance(first_pixel(g, part, turn + WARPS));
    Raw<T, V> results[RESULTS];
    After::Loaded<V> loaded[RESULTS];
#pragma unroll
    for (int i = 0; i < RESULTS; i++) {
      const Place p = result(i);
      if (FINISH) results[i] = read_raw<V>(residual + p.at, p.present && residual);
      loaded[i] = after.fetch<V>(p.at, p.present);
    }

    float sums[CHUNKS][SLICES][TILES][4] = {};
#pragma unroll 1
    for (I step = 0; step < g.steps; step += DEEP) {
      const bool last = step + DEEP == g.steps;
      if (last) next = Windows(g, first_pixel(g, part, turn + WARPS));
#pragma unroll
      for (int d = 0; d < DEEP; d++) {
        uint4 b[TILES];
        ring[d].yield(b, m, before, tile, g, step + d, first_out == 0 && turn >= 0);
        ring[d].fetch(x, before, next, g, last ? d : step + DEEP + d);
        if constexpr (TWIN) filter_gradient.add(b, step + d);
#pragma unroll
        for (int i = 0; i < CHUNKS * SLICES * 2; i++) {
          const uint4 a = m.weights[((step + d) * CHUNKS * SLICES * 2 + i) * 32 + lane];
#pragma unroll
          for (int n = 0; n < TILES; n++)
            mma(sums[i / 2 / SLICES][i / 2 % SLICES][n], a, i % 2 ? uint2{b[n].z, b[n].w} : uint2{b[n].x, b[n].y});
        }
      }
    }

#pragma unroll
    for (int i = 0; i < RESULTS; i++) {
      const int chunk = i / (2 * TILES);
      Pack<float, V> values;
#pragma unroll
      for (int j = 0; j < V; j++) values.at[j] = sums[chunk][j / 2][i / 2 % TILES][j % 2 * 2 + i % 2];
      if constexpr (FINISH) {
        const Pack<float, V> shift = load<V>(m.bias + (chunk * 8 + lane / 4) * V), addend = widened<T, V>(results[i]);
#pragma unroll
        for (int j = 0; j < V; j++) {
          values.at[j] += shift.at[j] + addend.at[j];
          if (relu) values.at[j] = ReLU(values.at[j]);
        }
      }
      results[i] = narrowed<T>(values);
    }

    if (sampling) {
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; chunk++)
        if (turn < 0 && lane % 4 == 0) store(m.samples + (chunk * 8 + lane / 4) * V, widened<T, V>(results[chunk * 2 * TILES]));
      __syncthreads();
      stage_after(m, after, g, first_out);
      __syncthreads();
      if (turn < 0) continue;
    }

#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      After::Channel channels[V];
#pragma unroll
      for (int j = 0; j < V && After::PRESENT; j++) channels[j] = m.after[(chunk * V + j) * 8 + lane / 4];
#pragma unroll
      for (int i = chunk * 2 * TILES; i < (chunk + 1) * 2 * TILES; i++) {
        const Place p = result(i);
        write_raw<V>(y + p.at, results[i], p.present && y);
        after.run<T, V>(results[i], loaded[i], channels, p.at, p.present, totals[chunk].sums);
      }
    }
  }

  if constexpr (TWIN || After::SUMS > 0) __syncthreads();
  if constexpr (TWIN) filter_gradient.collect(part);
  if constexpr (After::SUMS > 0) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
#pragma unroll
      for (int i = 0; i < After::SUMS * V; i++) {
        float& sum = totals[chunk].sums[i / V].at[i % V];
        sum += __shfl_xor_sync(~0u, sum, 1);
        sum += __shfl_xor_sync(~0u, sum, 2);
      }
      if (lane % 4 == 0) totals[chunk].share(warp, (chunk * 8 + lane / 4) * V, COLUMNS);
    }
    Totals<After, V>::collect(partial, WARPS, COLUMNS, part, first_out, g.out);
  }
}
