// Convolution with a filter so small that reading the image takes longer than multiplying it,
// and the input's gradient at a stride of 1, for which the filter is TURNED. A block keeps the
// filter of some output channels in shared memory. Its warps go their own ways, each through
// tile after tile of TILES × 8 pixels, which they read straight into the registers that the
// tensor cores take. So the loops Before and After cost no more than their own arithmetic.
//
// A step is 32 input channels of one tap. Lane (g, t) reads eight of them for pixel g of every
// eight, DEEP steps before it needs them. It ends with CHUNKS times V channels of pixels 2t and 2t+1.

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
      totals[chunk].fold_lanes<1, 4>();
      if (lane % 4 == 0) totals[chunk].share(warp, (chunk * 8 + lane / 4) * V, COLUMNS);
    }
    Totals<After, V>::collect(partial, WARPS, COLUMNS, part, first_out, g.out);
  }
}
