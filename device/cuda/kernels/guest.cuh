// For kernels that run the loops of a joint. These are generated, as the structs Before and After.

// Raw is V neighbours as they lie in memory. In registers a Pack of 16-bit floats would be taken apart at once.
template <class T, int V> using Raw = typename Word<sizeof(T) * V>::type;

// read_raw yields zeros for what is not present. Whole vectors bring their neighbours to the cache, for the next step.
template <int V, class T> INLINE Raw<T, V> read_raw(const T* p, bool present) {
  Raw<T, V> raw = {};
  if constexpr (sizeof(raw) == 16 && __CUDA_ARCH__ >= 800) {
    if (present)
      asm volatile("ld.global.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(raw.x), "=r"(raw.y), "=r"(raw.z), "=r"(raw.w) : "l"(p));
  } else {
    if (present) raw = *(const Raw<T, V>*)p;
  }
  return raw;
}

template <int V, class T> INLINE void write_raw(T* p, const Raw<T, V>& raw, bool present) {
  if (present) *(Raw<T, V>*)p = raw;
}

// 16-bit floats are converted in pairs, which halves the instructions.
template <class T> INLINE Pack<float, 2> widen_pair(u32 pair) {
  return {widen(T{(u16)pair}), widen(T{(u16)(pair >> 16)})};
}
template <> INLINE Pack<float, 2> widen_pair<bf16>(u32 pair) { return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)}; }

template <class T> INLINE u32 narrow_pair(float low, float high) { return narrow<T>(low).bits | (u32)narrow<T>(high).bits << 16; }
#if __CUDA_ARCH__ >= 800
#define NARROW_PAIR(T)                                                             \
  template <> INLINE u32 narrow_pair<T>(float low, float high) {                   \
    u32 pair;                                                                      \
    asm("cvt.rn." #T "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));     \
    return pair;                                                                   \
  }
NARROW_PAIR(f16) NARROW_PAIR(bf16)
#endif

template <class T, int V> INLINE Pack<float, V> widened(const Raw<T, V>& raw) {
  Pack<float, V> v;
#pragma unroll
  for (int j = 0; j < V; j++) {
    if constexpr (sizeof(T) == 2 && V > 1) v.at[j] = widen_pair<T>(from_bits<Pack<u32, V / 2>>(raw).at[j / 2]).at[j % 2];
    else v.at[j] = widen(from_bits<Pack<T, V>>(raw).at[j]);
  }
  return v;
}

template <class T, int V> INLINE Raw<T, V> narrowed(const Pack<float, V>& v) {
  if constexpr (sizeof(T) == 2 && V > 1) {
    Pack<u32, V / 2> pairs;
#pragma unroll
    for (int j = 0; j < V / 2; j++) pairs.at[j] = narrow_pair<T>(v.at[2 * j], v.at[2 * j + 1]);
    return from_bits<Raw<T, V>>(pairs);
  } else {
    Pack<T, V> stored;
#pragma unroll
    for (int j = 0; j < V; j++) stored.at[j] = narrow<T>(v.at[j]);
    return from_bits<Raw<T, V>>(stored);
  }
}

// add_if adds a term, or the product of two, to a sum. Given a condition in C, the compiler would put all
// that leads to the term under it, and load each constant anew for each element.
INLINE void add_if(bool present, float& sum, float term) {
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p add.f32 %0, %0, %2; }" : "+f"(sum) : "r"((u32)present), "f"(term));
}
INLINE void add_if(bool present, float& sum, float a, float b) {
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p fma.rn.f32 %0, %2, %3, %0; }" : "+f"(sum) : "r"((u32)present), "f"(a), "f"(b));
}

struct Images { Divisor<i32> channels, pixels; };

// in_row_of_image returns an element's place in a matrix of images by channels.
INLINE u32 in_row_of_image(i32 element, const Images& images) {
  const i32 channel = peel(element, images.channels);
  peel(element, images.pixels);
  return element * images.channels.value + channel;
}

// NoLoop stands for an absent loop, and shows what a generated one has.
struct NoLoop {
  // A loop is SAMPLED if it needs each channel's first result.
  static constexpr bool PRESENT = false, SAMPLED = false;
  static constexpr int SUMS = 0;

  // Channel is what the elements of a channel share.
  struct Channel {};
  INLINE Channel channel(int c, float sample) const { return {}; }

  // Loaded is what the loop reads for V neighbouring elements of a pixel.
  template <int V> struct Loaded {};
  template <int V> INLINE Loaded<V> fetch(u32 at, bool present) const { return {}; }

  // run computes those elements, and stores and sums them if they are present. A loop before
  // the kernel sets what is passed, and one after it reads that.
  template <class T, int V>
  INLINE void run(Raw<T, V>& passed, const Loaded<V>&, const Channel (&)[V], u32 at, bool present, Pack<float, V>* sums) const {}
};

// Totals are a thread's share of a loop's sums, for V channels.
template <class Loop, int V> struct Totals {
  Pack<float, V> sums[Loop::SUMS + 1] = {};

  // fold_lanes adds them up within each span of lanes, over those that are a multiple of the stride apart.
  template <int STRIDE, int SPAN> INLINE void fold_lanes() {
#pragma unroll
    for (int i = 0; i < Loop::SUMS * V; i++) {
      float& sum = sums[i / V].at[i % V];
#pragma unroll
      for (int apart = STRIDE; apart < SPAN; apart *= 2) sum += __shfl_xor_sync(~0u, sum, apart);
    }
  }

  // share puts them in shared memory, as [members, sums, columns].
  INLINE void share(int member, int column, int columns) const {
#pragma unroll
    for (int s = 0; s < Loop::SUMS; s++) store((float*)dynamic_shared + (member * Loop::SUMS + s) * columns + column, sums[s]);
  }

  // collect has the whole block add up what was shared, into its columns of [parts, sums, channels].
  static INLINE void collect(float* partial, int members, int columns, int part, int first_channel, int channels) {
    __syncthreads();
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < Loop::SUMS * columns; i += blockDim.x * blockDim.y) {
      float total = 0;
#pragma unroll 4
      for (int member = 0; member < members; member++) total += ((const float*)dynamic_shared)[member * Loop::SUMS * columns + i];
      const int channel = first_channel + i % columns;
      if (channel < channels) partial[((i64)part * Loop::SUMS + i / columns) * channels + channel] = total;
    }
  }
};
