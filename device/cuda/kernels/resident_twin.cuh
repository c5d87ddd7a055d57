// A 1×1 filter's gradient, which conv_resident.cu makes together with the input's if TWIN is set.
// The output's gradient is then read once, and need not be stored if a loop makes it.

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
