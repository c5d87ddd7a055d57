// Convolution of an image with CHANNELS <= 4, as a network's first layer is.
// A library pads such an image in a pass of its own. Here a block stages the
// patch under a tile of outputs, four channels to a pixel, and the tensor cores
// read their windows straight from it. Blocks stay, BLOCKS to a
// multiprocessor, and take tile after tile for SLICES times 16 output channels.

constexpr int THREADS = 128;
constexpr int ROWS = KERNEL_1, COLUMNS = KERNEL_2, TAPS = ROWS * COLUMNS;

struct Tiling {
  Divisor<I> down, across;    // tiles in an image
  Divisor<I> width, pitch;    // of a tile, and of its patch
  I height, patch_pixels, tiles;
  I in_height, in_width, out_height, out_width, out;
};

INLINE uint2 pixel_at(const T* p) {
  Pack<T, 4> pixel = {};
#pragma unroll
  for (int c = 0; c < CHANNELS; c++) pixel.at[c] = p[c];
  return from_bits<uint2>(pixel);
}

// gather calls put(i, pixel) for each i below count, with the pixel that
// locate(i) numbers, or zeros for -1.
template <class Locate, class Put> INLINE void gather(const T* pixels, int count, Locate locate, Put put) {
  constexpr int AHEAD = 8;
  for (int first = threadIdx.x; first < count; first += AHEAD * THREADS) {
    uint2 found[AHEAD] = {};
#pragma unroll
    for (int u = 0; u < AHEAD; u++) {
      const I at = first + u * THREADS < count ? locate(first + u * THREADS) : -1;
      if (at >= 0) found[u] = pixel_at(pixels + at * CHANNELS);
    }
#pragma unroll
    for (int u = 0; u < AHEAD; u++)
      if (first + u * THREADS < count) put(first + u * THREADS, found[u]);
  }
}

struct Tile {
  const Tiling& g;
  I image, top, left;

  INLINE Tile(const Tiling& g, I index) : g(g) {
    left = peel(index, g.across) * g.width.value, top = peel(index, g.down) * g.height, image = index;
  }
  INLINE int size() const { return g.height * g.width.value; }

  // output returns the number in y of the tile's pixel i, or -1 if there is
  // none; corner becomes the start of its window in the patch.
  INLINE I output(I i, int& corner) const {
    const I column = peel(i, g.width);
    const bool inside = i < g.height && top + i < g.out_height && left + column < g.out_width;
    corner = inside ? i * STRIDE_1 * g.pitch.value + column * STRIDE_2 : 0;
    return inside ? (image * g.out_height + top + i) * g.out_width + left + column : -1;
  }

  template <class Put> INLINE void stage(const T* x, Put put) const {
    gather(x, g.patch_pixels, [&](I i) {
      const I column = left * STRIDE_2 - BEFORE_2 + peel(i, g.pitch), row = top * STRIDE_1 - BEFORE_1 + i;
      return (u32)row < g.in_height && (u32)column < g.in_width ? (image * g.in_height + row) * g.in_width + column : -1;
    }, put);
  }
};

#ifdef FINISH
// A warp takes 32 pixels at a time, and one mma covers four taps: lane t holds a
// whole pixel of each. The filters are dealt so that a lane ends with V channels
// in a row. FINISH says whether there is an epilogue.
KERNEL __launch_bounds__(THREADS, BLOCKS) conv_thin(const T* x, const T* filter, T* y, const T* bias, const T* residual, bool relu,
                                                    const GRID_CONSTANT Tiling g, bool constant_filter) {
  constexpr int STEPS = (TAPS + 3) / 4, V = 2 * SLICES;
  uint4* weights = dynamic_shared;  // [STEPS, SLICES, lanes]
  uint2* patch = (uint2*)(weights + STEPS * SLICES * 32);
  const int lane = threadIdx.x % 32, t = lane % 4;
  const I first_out = blockIdx.y * SLICES * 16, out = first_out + lane / 4 * V;

  if (!constant_filter) await_inputs();
  gather(filter, SLICES * 16 * STEPS * 4, [&](int i) {
    const int tap = i % (4 * STEPS), channel = first_out + i / (4 * STEPS);
    return tap < TAPS && channel < g.out ? channel * TAPS + tap : -1;
  }, [&](int i, uint2 pixel) {
    const int tap = i % (4 * STEPS), channel = i / (4 * STEPS);
    u32* words = (u32*)(weights + (tap / 4 * SLICES + channel % V / 2) * 32 + channel / V * 4 + tap % 4) + channel % 2;
    words[0] = pixel.x, words[2] = pixel.y;
  });
  await_inputs();
  const Pack<T, V> shift = FINISH && bias && out < g.out ? load<V>(bias + out) : Pack<T, V>{};

  for (I index = blockIdx.x; index < g.tiles; index += gridDim.x) {
    const Tile tile(g, index);
    __syncthreads();
    tile.stage(x, [&](int i, uint2 pixel) { patch[i] = pixel; });
    __syncthreads();

    for (int first = threadIdx.x - lane; first < tile.size(); first += THREADS) {
      int own_corner, corner[4];
      const I own_pixel = tile.output(first + lane, own_corner);
#pragma unroll
      for (int n = 0; n < 4; n++) corner[n] = __shfl_sync(~0u, own_corner, 8 * n + lane / 4);
      float sums[4][SLICES][4] = {};
#pragma unroll
      for (int step = 0; step < STEPS; step++) {
        const int tap = 4 * step + t, offset = tap / COLUMNS * g.pitch.value + tap % COLUMNS;
        uint2 b[4] = {};
#pragma unroll
        for (int n = 0; n < 4; n++)
          if (4 * step + 3 < TAPS || tap < TAPS) b[n] = patch[corner[n] + offset];
#pragma unroll
        for (int m = 0; m < SLICES; m++) {
          const uint4 a = weights[(step * SLICES + m) * 32 + lane];
#pragma unroll
          for (int n = 0; n < 4; n++) mma(sums[n][m], a, b[n]);
        }
      }
#pragma unroll
      for (int r = 0; r < 8; r++) {
        const I pixel = __shfl_sync(~0u, own_pixel, r / 2 * 8 + 2 * t + r % 2), at = pixel * g.out + out;
        const bool live = pixel >= 0 && out < g.out;
        Pack<T, V> result = FINISH && residual && live ? load<V>(residual + at) : Pack<T, V>{};
#pragma unroll
        for (int j = 0; j < V; j++) {
          float value = sums[r / 2][j / 2][j % 2 * 2 + r % 2];
          if (FINISH) value += widen(shift.at[j]) + widen(result.at[j]);
          result.at[j] = narrow<T>(FINISH && relu ? ReLU(value) : value);
        }
        if (live) store(y + at, result);
      }
    }
  }
}

#else
// A block sums the filters' gradient over its tiles, into partial[block]. One mma
// covers 16 pixels and a pair of neighbouring taps, and the warps divide the
// pairs. A pair must start on 16 bytes, so at an odd stride each pixel is staged
// twice, beside either neighbour.
KERNEL __launch_bounds__(THREADS, BLOCKS) conv_thin_filter_grad(const T* x, const T* dy, float* partial, const GRID_CONSTANT Tiling g) {
  constexpr int PAIRS_IN_ROW = (COLUMNS + 1) / 2, PAIRS = ROWS * PAIRS_IN_ROW, OWN = (PAIRS + 3) / 4, LOADS = (OWN + 1) / 2;
  constexpr int COPIES = 1 + STRIDE_2 % 2;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, padded = (g.height * g.width.value + 15) / 16 * 16;
  const u32 gradients = shared_address(dynamic_shared);
  uint2* patch = (uint2*)(dynamic_shared + padded * 8);
  const I first_out = blockIdx.y * SLICES * 16;

  u32 windows[LOADS];
#pragma unroll
  for (int n = 0; n < LOADS; n++) {
    const int pair = min(warp * OWN + 2 * n + lane / 16, PAIRS - 1);
    windows[n] = shared_address(patch + COPIES * (pair / PAIRS_IN_ROW * g.pitch.value + pair % PAIRS_IN_ROW * 2));
  }
  float sums[SLICES][OWN][4] = {};
  await_inputs();

  for (I index = blockIdx.x; index < g.tiles; index += gridDim.x) {
    const Tile tile(g, index);
    int corner;
    __syncthreads();
    for (int i = threadIdx.x; i < padded * 2 * SLICES; i += THREADS) {
      const int row = i / (2 * SLICES), chunk = i % (2 * SLICES);
      const I pixel = tile.output(row, corner), out = first_out + 8 * chunk;
      fetch(gradients + swizzled(row, chunk), dy, pixel * g.out + out, pixel >= 0 && out < g.out);
    }
    end_fetches();
    tile.stage(x, [&](int i, uint2 pixel) {
      patch[COPIES * i] = pixel;
      if (COPIES == 2 && i > 0) patch[2 * i - 1] = pixel;
    });
    await_fetches<0>();
    __syncthreads();

#pragma unroll 2
    for (int first = 0; first < padded; first += 16) {
      tile.output(first + lane % 16, corner);
      uint4 a[SLICES];
#pragma unroll
      for (int m = 0; m < SLICES; m++) a[m] = matrices<true>(gradients + swizzled(first + lane / 16 * 8 + lane % 8, 2 * m + lane / 8 % 2));
#pragma unroll
      for (int n = 0; n < LOADS; n++) {
        const uint4 b = matrices<true>(windows[n] + corner * COPIES * 8);
#pragma unroll
        for (int m = 0; m < SLICES; m++) {
          mma(sums[m][2 * n], a[m], {b.x, b.y});
          if (2 * n + 1 < OWN) mma(sums[m][2 * n + 1], a[m], {b.z, b.w});
        }
      }
    }
  }

  partial += blockIdx.x * g.out * TAPS * CHANNELS;
#pragma unroll
  for (int i = 0; i < SLICES * OWN * 4; i++) {
    const int m = i / 4 / OWN, n = i / 4 % OWN, pair = warp * OWN + n;
    const int column = pair % PAIRS_IN_ROW * 2 + lane % 4 / 2, channel = lane % 2 * 2 + i % 2;
    const I out = first_out + 16 * m + i % 4 / 2 * 8 + lane / 4;
    if (pair < PAIRS && column < COLUMNS && channel < CHANNELS && out < g.out)
      partial[(out * TAPS + pair / PAIRS_IN_ROW * COLUMNS + column) * CHANNELS + channel] = sums[m][n][i % 4];
  }
}
#endif
