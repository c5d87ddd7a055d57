// Convolution as a matrix product of windows and filters, for problems too small
// to fill the GPU with tiles: inference on one image, or a narrow linear layer.
//
// A cluster of SPLIT blocks shares a tile of TILE_M pixels and TILE_N channels,
// and divides the sum. Each block then sends its rows of the result to their
// owners' shared memory, so there is no second launch and the order is fixed.
// A filter that no step writes is fetched while the kernel ahead still runs.

constexpr int THREADS = 128, DEPTH = KERNEL_1 * KERNEL_2 * CHANNELS;
constexpr int STEPS = ((DEPTH + 63) / 64 + SPLIT - 1) / SPLIT;  // of 64 terms, in each block
constexpr int STAGE_BYTES = (TILE_M + TILE_N) * 128, AHEAD = STAGES < STEPS ? STAGES - 1 : STEPS;
constexpr int OWN_ROWS = TILE_M / SPLIT, PITCH = TILE_N + 8;
constexpr int RESULTS = (OWN_ROWS * TILE_N / V + THREADS - 1) / THREADS;  // vectors that a thread finishes

struct Extents {
  Divisor<I> out_height, out_width;
  I in_height, in_width, pixels, out;
};

INLINE void cluster_arrive() { if constexpr (SPLIT > 1) asm volatile("barrier.cluster.arrive;" ::: "memory"); }
INLINE void cluster_wait() {
  if constexpr (SPLIT > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  else __syncthreads();
}

INLINE void send(float* to, int block, float a, float b) {
#if SPLIT > 1
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(to)), "r"(block));
  asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(a), "f"(b) : "memory");
#else
  *(float2*)to = {a, b};
#endif
}

// Loader fills the stages. A thread copies one chunk of every sixteenth row.
struct Loader {
  const T *x, *filter;
  const Extents& e;
  I first_out, first_term;
  I corner[TILE_M / 16], top[TILE_M / 16], left[TILE_M / 16];

  INLINE Loader(const T* x, const T* filter, const Extents& e, I first_pixel, I first_out, int part)
      : x(x), filter(filter), e(e), first_out(first_out + threadIdx.x / 8), first_term(part * STEPS * 64 + threadIdx.x % 8 * 8) {
#pragma unroll
    for (int r = 0; r < TILE_M / 16; r++) {
      I pixel = first_pixel + 16 * r + threadIdx.x / 8;
      const bool present = pixel < e.pixels;
      left[r] = peel(pixel, e.out_width) * STRIDE_2 - BEFORE_2;
      top[r] = peel(pixel, e.out_height) * STRIDE_1 - BEFORE_1;
      corner[r] = present ? (pixel * e.in_height + top[r]) * e.in_width + left[r] : 0;
      if (!present) top[r] = e.in_height;
    }
  }

  INLINE u32 place(int step, int row) const {
    return shared_address(dynamic_shared) + step % STAGES * STAGE_BYTES + swizzled(threadIdx.x / 8, threadIdx.x % 8) + row * 128;
  }

  INLINE void windows(int step) const {
    const u32 term = first_term + 64 * step, tap = term / CHANNELS;
    const I down = tap / KERNEL_2 * DILATION_1, across = tap % KERNEL_2 * DILATION_2;
#pragma unroll
    for (int r = 0; r < TILE_M / 16; r++)
      fetch(place(step, 16 * r), x, (corner[r] + down * e.in_width + across) * CHANNELS + term % CHANNELS,
            term < DEPTH && (u32)(top[r] + down) < e.in_height && (u32)(left[r] + across) < e.in_width);
  }

  INLINE void filters(int step) const {
    const I term = first_term + 64 * step;
#pragma unroll
    for (int r = 0; r < TILE_N; r += 16)
      fetch(place(step, TILE_M + r), filter, (first_out + r) * DEPTH + term, term < DEPTH && first_out + r < e.out);
  }
};

// The warps take a quarter of the tile each.
typedef float Sums[TILE_M / 32][TILE_N / 16][4];

INLINE void multiply(Sums& sums, int step) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u32 stage = shared_address(dynamic_shared) + step % STAGES * STAGE_BYTES;
#pragma unroll
  for (int chunk = 0; chunk < 8; chunk += 2) {
    uint4 a[TILE_M / 32];
#pragma unroll
    for (int m = 0; m < TILE_M / 32; m++)
      a[m] = matrices<false>(stage + swizzled(warp / 2 * TILE_M / 2 + 16 * m + lane % 16, chunk + lane / 16));
#pragma unroll
    for (int n = 0; n < TILE_N / 16; n += 2) {
      const uint4 b =
          matrices<false>(stage + swizzled(TILE_M + warp % 2 * TILE_N / 2 + 8 * (n + lane / 16) + lane % 8, chunk + lane / 8 % 2));
#pragma unroll
      for (int m = 0; m < TILE_M / 32; m++) mma(sums[m][n], a[m], {b.x, b.y}), mma(sums[m][n + 1], a[m], {b.z, b.w});
    }
  }
}

// After has no sums. Y may be null if After needs it alone.
KERNEL __launch_bounds__(THREADS) conv_split(const T* x, const T* filter, T* y, const T* bias, const T* residual, bool relu,
                                             const GRID_CONSTANT Extents e, bool constant_filter, const GRID_CONSTANT After after) {
  const int part = blockIdx.x % SPLIT, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const I first_pixel = blockIdx.x / SPLIT * TILE_M, first_out = blockIdx.y * TILE_N;
  const Loader loader(x, filter, e, first_pixel, first_out, part);
  cluster_arrive();  // a block may be sent to only once it has started

  if (!constant_filter) await_inputs();
#pragma unroll
  for (int step = 0; step < AHEAD; step++) loader.filters(step);
  await_inputs();
#pragma unroll
  for (int step = 0; step < AHEAD; step++) loader.windows(step), end_fetches();

  // result returns the place in y of a thread's vector, or -1.
  auto result = [&](int i, int& row, int& column) {
    row = (i * THREADS + threadIdx.x) * V / TILE_N, column = threadIdx.x * V % TILE_N;
    const I pixel = first_pixel + part * OWN_ROWS + row;
    return row < OWN_ROWS && pixel < e.pixels && first_out + column < e.out ? pixel * e.out + first_out + column : -1;
  };
  Pack<T, V> shift = {}, addends[RESULTS] = {};
  After::Loaded<V> loaded[RESULTS];
#pragma unroll
  for (int i = 0, row, column; i < RESULTS; i++) {
    const I at = result(i, row, column);
    if (at >= 0 && bias && i == 0) shift = load<V>(bias + first_out + column);
    if (at >= 0 && residual) addends[i] = load<V>(residual + at);
    loaded[i] = after.fetch<V>(at, at >= 0);
  }
  After::Channel channels[V];
#pragma unroll
  for (int j = 0; j < V; j++) channels[j] = after.channel(min(first_out + (I)(threadIdx.x * V % TILE_N) + j, e.out - 1), 0);

  Sums sums = {};
#pragma unroll(STEPS <= 12 ? STEPS : 1)
  for (int step = 0; step < STEPS; step++) {
    await_fetches<AHEAD - 1>();
    __syncthreads();
    if (step + AHEAD < STEPS) loader.filters(step + AHEAD), loader.windows(step + AHEAD);
    end_fetches();
    multiply(sums, step);
  }

  float* parts = (float*)dynamic_shared + STAGES * STAGE_BYTES / 4;  // [SPLIT, OWN_ROWS, PITCH]
  cluster_wait();
#pragma unroll
  for (int r = 0; r < TILE_M / 16; r++) {
    const int row = warp / 2 * TILE_M / 2 + 8 * r + lane / 4;
    float* to = parts + (part * OWN_ROWS + row % OWN_ROWS) * PITCH + warp % 2 * TILE_N / 2 + lane % 4 * 2;
#pragma unroll
    for (int n = 0; n < TILE_N / 16; n++) send(to + 8 * n, row / OWN_ROWS, sums[r / 2][n][r % 2 * 2], sums[r / 2][n][r % 2 * 2 + 1]);
  }
  cluster_arrive();
  cluster_wait();

#pragma unroll
  for (int i = 0, row, column; i < RESULTS; i++) {
    const I at = result(i, row, column);
    if (at < 0) continue;
    float total[V] = {};
#pragma unroll
    for (int p = 0; p < SPLIT; p++) {
      const auto share = load<V>(parts + (p * OWN_ROWS + row) * PITCH + column);
#pragma unroll
      for (int j = 0; j < V; j++) total[j] += share.at[j];
    }
    Pack<float, V> values;
#pragma unroll
    for (int j = 0; j < V; j++) {
      const float value = total[j] + widen(shift.at[j]) + widen(addends[i].at[j]);
      values.at[j] = relu ? ReLU(value) : value;
    }
    Raw<T, V> out = narrowed<T>(values);
    write_raw<V>(y + at, out, !After::PRESENT || y);
    after.run<T, V>(out, loaded[i], channels, at, true, nullptr);
  }
}
