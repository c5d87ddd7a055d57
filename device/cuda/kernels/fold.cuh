// Folding across the threads of a block, always in the same order.

extern __shared__ uint4 dynamic_shared[];

// Running is one thread's fold of many values. If COMPENSATED, a sum of floats
// carries its rounding error along, by Kahan's method, and so does not drift.
template <class Fold, class T, bool COMPENSATED = true, bool FLOAT = is_float<T>> struct Running {
  T total;
  INLINE void take(T x) { total = Fold::of(total, x); }
};
template <class T> struct Running<FoldAdd, T, true, true> {
  T total, excess;
  INLINE void take(T x) {
    const T term = Sub(x, excess);
    const T next = Add(total, term);
    const T error = Sub(Sub(next, total), term);
    excess = Abs(error) < INF ? error : 0;  // an infinite total must not become NaN
    total = next;
  }
};

// Team divides a block of THREADS into teams of SIZE that share results. The
// members are neighbours if ADJACENT, and otherwise the teams interleave.
template <int THREADS, int SIZE, bool ADJACENT> struct Team {
  static constexpr int COUNT = THREADS / SIZE;
  static constexpr int STRIDE = ADJACENT ? 1 : COUNT;
  static constexpr int IN_WARP = ADJACENT ? (SIZE < 32 ? SIZE : 32) : (COUNT < 32 ? 32 / COUNT : 1);
  static constexpr int WARPS = SIZE / IN_WARP;

  static INLINE int index() { return ADJACENT ? threadIdx.x / SIZE : threadIdx.x % COUNT; }
  static INLINE int member() { return ADJACENT ? threadIdx.x % SIZE : threadIdx.x / COUNT; }

  // fold has one member call put(j, total) for each of the N values. The whole
  // block must call it, with N*WARPS*COUNT values of dynamic shared memory.
  template <class Fold, int N, class T, class Put> static INLINE void fold(T (&values)[N], Put put) {
#pragma unroll
    for (int j = 0; j < N; j++)
#pragma unroll
      for (int d = IN_WARP / 2; d > 0; d /= 2)
        values[j] = Fold::of(values[j], (T)__shfl_xor_sync(~0u, values[j], d * STRIDE));

    if constexpr (WARPS == 1) {
#pragma unroll
      for (int j = 0; j < N; j++)
        if (member() == 0) put(j, values[j]);
    } else {
      T* partial = (T*)dynamic_shared + index();
      __syncthreads();
#pragma unroll
      for (int j = 0; j < N; j++)
        if (member() % IN_WARP == 0) partial[(member() / IN_WARP * N + j) * COUNT] = values[j];
      __syncthreads();
      for (int j = member(); j < N; j += SIZE) {
        T total = partial[j * COUNT];
#pragma unroll
        for (int w = 1; w < WARPS; w++) total = Fold::of(total, partial[(w * N + j) * COUNT]);
        put(j, total);
      }
    }
  }
};

// last_at_most returns the last place in an ascending list whose entry is at
// most x.
template <int N> INLINE int last_at_most(const u32 (&list)[N], u32 x) {
  int low = 0;
#pragma unroll
  for (int n = N; n > 1; n -= n / 2)
    if (list[low + n / 2] <= x) low += n / 2;
  return low;
}
