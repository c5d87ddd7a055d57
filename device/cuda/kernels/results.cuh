// How a team ends a product whose rows are channels and whose columns are pixels. The sums go through
// shared memory, after which OUT_LANES threads share a pixel and each has eight of its channels.

// An odd number of chunks for each pixel of the results spreads them over the banks.
constexpr int RESULT_CHUNKS = PIECES * (OUT_LANES + OUT_LANES % 2) + 1;

// Bias is that of the two channels whose sums a thread holds.
struct Bias {
  float of[2];

  INLINE Bias(const T* bias, I first, I count) {
#pragma unroll
    for (int i = 0; i < 2; i++) {
      const I channel = first + threadIdx.x % TEAM / 32 * 16 + 8 * i + threadIdx.x % 32 / 4;
      of[i] = bias && channel < count ? widen(bias[channel]) : 0;
    }
  }

  template <int N> INLINE void start(float (&sums)[N]) const {
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = of[i / 2 % 2];
    pin(sums);
  }
};

// Finisher is one of a block's TEAMS.
struct Finisher {
  uint4* chunks;
  int index, member = threadIdx.x % TEAM;

  INLINE void sync() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + index), "n"(TEAM) : "memory"); }

  // Teams that shared the tensor cores evenly would all wait for memory at once.
  INLINE void await_turn() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + TEAMS + index), "n"(2 * TEAM) : "memory"); }
  INLINE void pass_turn(int by) const { asm volatile("bar.arrive %0, %1;" ::"r"(1 + TEAMS + (index + by) % TEAMS), "n"(2 * TEAM) : "memory"); }

  // put waits for the team, and has each warp put its sixteen channels of a pixel side by side.
  template <int N> INLINE void put(float (&sums)[N]) const {
    pin(sums);
    sync();
#pragma unroll
    for (int i = 0; i < N && member / 32 * 2 < OUT_LANES; i += 4) {
      uint4* eight_pixels = chunks + 2 * i * RESULT_CHUNKS + member / 32 * 2 * PIECES;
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
    sync();
  }

  static INLINE Eight addend(const T* residual, Place p) { return RESIDUAL ? read_raw<8>(residual + p.at, p.present) : Eight{}; }

  // result returns a thread's channels of a pixel, if the tile has that one.
  INLINE Eight result(int pixel, bool has, const Eight& addend) const {
    const Eight sums = has ? ((const Eight*)(chunks + pixel * RESULT_CHUNKS))[member % OUT_LANES] : Eight{};
    Pack<float, 8> values = widened<T, 8>(sums);
#pragma unroll
    for (int j = 0; j < 8; j++) {
      if (RESIDUAL) values.at[j] += widened<T, 8>(addend).at[j];
      if (RELU) values.at[j] = ReLU(values.at[j]);
    }
    return RESIDUAL || RELU ? narrowed<T>(values) : sums;
  }

  // sample gives After the results of the very first pixel, which is the given one of the tile.
  INLINE void sample(Channels<After, OUT_LANES>& channels, const After& after, int pixel, const T* residual, I first, I count) const {
    if (member >= OUT_LANES) return;
    const Place p = {u32(first + 8 * member), first + 8 * member < count};
    const Pack<float, 8> values = widened<T, 8>(result(pixel, true, addend(residual, p)));
#pragma unroll
    for (int j = 0; j < 8; j++) channels.set(after, 8 * member + j, first, count, values.at[j]);
  }
};

// Pending is what a thread reads for eight results before it ends them.
struct Pending {
  Eight addend;
  After::Loaded<8> loaded;

  INLINE void fetch(const T* residual, const After& after, Place p) {
    addend = Finisher::addend(residual, p);
    loaded = after.fetch<8>(p.at, p.present);
  }

  // Y is not STORED if After needs it alone.
  INLINE void end(Eight result, T* y, const After& after, const After::Channel (&channels)[8], Place p, Totals<After, 8>& totals) const {
    write_raw<8>(y + p.at, result, STORED && p.present);
    after.run<T, 8>(result, loaded, channels, p.at, p.present, totals.sums);
  }
};
