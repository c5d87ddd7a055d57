// Tiles of vectors in shared memory, and the two products that attention makes of them.
//
// A block owns ROWS vectors, and others pass by STEP at a time. It has up to MOST_TEAMS teams of four
// warps, which take those steps in turn, each with TEAM_BYTES of shared memory. A warp has 16 rows of
// a result, which lie in its registers as mma leaves them, whichever instruction made them:
//
//   WARPGROUPS  Hopper's wgmma, for 16-bit types
//   TF32        for float, factors rounded to TF32; otherwise each is split into two such numbers

constexpr int ROWS = 64, THREADS = 128;  // of a team
constexpr bool HALF = sizeof(T) == 2;
constexpr int CHUNK = 16 / sizeof(T);  // elements
constexpr int PANEL = 8 * CHUNK;

constexpr int round_up(int n, int multiple) { return (n + multiple - 1) / multiple * multiple; }

#define UNROLLED _Pragma("unroll")

// The shuffles tell the compiler that all lanes agree.
INLINE int warp_row() { return __shfl_sync(~0u, threadIdx.x / 32, 0) * 16; }
INLINE int team() { return __shfl_sync(~0u, threadIdx.y, 0); }
INLINE int teams() { return blockDim.y; }
INLINE int lane() { return threadIdx.x % 32; }

extern __shared__ __align__(1024) char memory[];
INLINE char* team_memory(int which) { return memory + which * TEAM_BYTES; }

// A barrier whose number is not a constant would claim all 16 for the block.
INLINE void sync_team() {
  int ours = team();
  UNROLLED for (int t = 0; t < MOST_TEAMS; t++) {
    asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, %1; @p bar.sync %2, %3; }"
                 ::"r"(ours), "r"(t), "r"(t + 1), "n"(THREADS) : "memory");
  }
}

// Element [j][e] of a result lies in this row of its warp's, and this column.
INLINE int row_of(int e) { return lane() / 4 + e / 2 * 8; }
INLINE int column_of(int j, int e) { return 8 * j + lane() % 4 * 2 + e % 2; }

template <int N, class F> INLINE void each(float (&result)[N][4], F f) {
  UNROLLED for (int j = 0; j < N; j++) {
    UNROLLED for (int e = 0; e < 4; e++) f(result[j][e], j, e);
  }
}

// across_row folds what the four lanes of a row hold.
template <class F> INLINE float across_row(float x, F fold) {
  x = fold(x, __shfl_xor_sync(~0u, x, 1));
  return fold(x, __shfl_xor_sync(~0u, x, 2));
}
INLINE float row_sum(float x) { return across_row(x, [](float a, float b) { return a + b; }); }
INLINE float row_max(float x) { return across_row(x, [](float a, float b) { return fmaxf(a, b); }); }

// fetch_piece is fetch for the PIECE elements that all vectors' places and lengths are multiples of.
template <int BYTES = PIECE * sizeof(T)> INLINE void fetch_piece(u32 to, const T* from, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES), "r"(present ? BYTES : 0) : "memory");
}

// Tile is COUNT vectors, in swizzled panels of 128 bytes a row. It starts at a multiple of 1,024.
template <int COUNT, int COLUMNS> struct Tile {
  static constexpr int CHUNKS = round_up(COLUMNS, 2 * CHUNK) / CHUNK;
  static constexpr int PANEL_BYTES = COUNT * 128;
  static constexpr int BYTES = round_up(COLUMNS, PANEL) / PANEL * PANEL_BYTES;
  char* start;

  INLINE T* chunk(u32 row, u32 c) const { return (T*)(start + c / 8 * PANEL_BYTES + swizzled(row, c % 8)); }
  INLINE u32 address(int row, int c) const { return shared_address(chunk(row, c)); }

  // fill starts to copy so many vectors, and puts zeros after them.
  INLINE void fill(const T* first, I stride, int present) const {
    // A thread keeps to one column of chunks, so that its addresses differ by constants.
    constexpr int ACROSS = CHUNKS <= 8 ? 8 : CHUNKS <= 16 ? 16 : CHUNKS <= 32 ? 32 : 64, DOWN = THREADS / ACROSS;
    static_assert(CHUNKS <= ACROSS && COUNT % DOWN == 0);
    int top = threadIdx.x / ACROSS, c = threadIdx.x % ACROSS;
    if (CHUNKS < ACROSS && c >= CHUNKS) return;
    const T* column = first + (top * stride + c * CHUNK);
    asm("" : "+l"(column));  // or it is computed anew for each row
    UNROLLED for (int down = 0; down < COUNT; down += DOWN) {
      int row = top + down;
      const T* from = column + down * stride;  // it is not read unless it is there
      auto is_there = [&](int i) { return top < present - down && c * CHUNK + i < COLUMNS; };
      if constexpr (PIECE == CHUNK) {
        fetch(address(row, c), from, 0, is_there(0));
      } else if constexpr (PIECE * sizeof(T) >= 4) {
        UNROLLED for (int i = 0; i < CHUNK; i += PIECE) fetch_piece(address(row, c) + i * sizeof(T), from + i, is_there(i));
      } else {
        Pack<T, CHUNK> whole;
        UNROLLED for (int i = 0; i < CHUNK; i++) whole.at[i] = is_there(i) ? from[i] : T();
        store<CHUNK>(chunk(row, c), whole);
      }
    }
  }
};

// publish makes what a team has put in tiles visible to all products.
INLINE void publish() {
  if constexpr (WARPGROUPS) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  sync_team();
}

// pipeline visits each of count items while the next ones are fetched into the other stages.
template <class Fetch, class Visit> INLINE void pipeline(int count, Fetch fetch_item, Visit visit) {
#pragma unroll 1
  for (int i = 1 - STAGES; i < count; i++) {
    if (i >= 0) {
      await_fetches<STAGES - 2>();
      publish();
    }
    u32 next = i + STAGES - 1;
    if (next < count) fetch_item(next, next % STAGES);
    end_fetches();
    if (i >= 0) visit(i, (u32)i % STAGES);
  }
  await_fetches<0>();
}

// Scores has a number for each own vector and each passing one. Sums has a vector for each own one.
typedef float Scores[STEP / 8][4];
template <int COLUMNS> using Sums = float[round_up(COLUMNS, WARPGROUPS ? PANEL : 2 * CHUNK) / 8][4];

INLINE u32 pair(float low, float high) {
  u32 both;
  if constexpr (is_bf16<T>) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

// as_factor returns 16 columns of weights as a product's first factor.
INLINE uint4 as_factor(const Scores& weights, int k) {
  const float *left = weights[2 * k], *right = weights[2 * k + 1];
  return {pair(left[0], left[1]), pair(left[2], left[3]), pair(right[0], right[1]), pair(right[2], right[3])};
}

// compare starts to set scores to own·passingᵀ, and weigh to add weights·passing to sums. Their
// results may be touched again after settle.
#if WARPGROUPS

// describe returns wgmma's name for the part of a tile that starts at a multiple of 8 rows.
template <int COUNT, int COLUMNS> INLINE u64 describe(Tile<COUNT, COLUMNS> tile, int row, int chunk) {
  constexpr u64 eight_rows = 1024 / 16, swizzles_128_bytes = 1ull << 62;
  u32 offset = chunk / 8 * tile.PANEL_BYTES / 16 + row * 8 + chunk % 8;
  return swizzles_128_bytes | eight_rows << 32 | (u32)(eight_rows << 16) + shared_address(tile.start) / 16 % (1 << 14) + offset;
}

#define FOUR(d, j) "+f"(d[j][0]), "+f"(d[j][1]), "+f"(d[j][2]), "+f"(d[j][3])
#define WGMMA_OF(type, d, factors, ...)                                                                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12," \
               "%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, " factors ";"              \
               : FOUR(d, 0), FOUR(d, 1), FOUR(d, 2), FOUR(d, 3), FOUR(d, 4), FOUR(d, 5), FOUR(d, 6), FOUR(d, 7)          \
               : __VA_ARGS__ : "memory")
#define WGMMA(...)                                         \
  if constexpr (is_bf16<T>) WGMMA_OF("bf16", __VA_ARGS__); \
  else WGMMA_OF("f16", __VA_ARGS__)

// pin keeps the compiler from moving work on a result across this point.
template <int N> INLINE void pin(float (&result)[N][4]) {
  each(result, [](float& x, int, int) { asm volatile("" : "+f"(x)::"memory"); });
}
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int COLUMNS> INLINE void compare(Scores& scores, Tile<ROWS, COLUMNS> own, Tile<STEP, COLUMNS> passing) {
  begin_products();
  UNROLLED for (int n = 0; n < STEP; n += 64) {
    float(*d)[4] = scores + n / 8;
    WGMMA(d, "%32, %33, 0, 1, 1, 0, 0", "l"(describe(own, 0, 0)), "l"(describe(passing, n, 0)));
    UNROLLED for (int c = 2; c < own.CHUNKS; c += 2) {
      WGMMA(d, "%32, %33, 1, 1, 1, 0, 0", "l"(describe(own, 0, c)), "l"(describe(passing, n, c)));
    }
  }
  end_products();
}

template <int COLUMNS> INLINE void weigh(Sums<COLUMNS>& sums, const Scores& weights, Tile<STEP, COLUMNS> passing) {
  uint4 a[STEP / 16];
  UNROLLED for (int k = 0; k < STEP / 16; k++) {
    a[k] = as_factor(weights, k);
    asm volatile("" : "+r"(a[k].x), "+r"(a[k].y), "+r"(a[k].z), "+r"(a[k].w)::"memory");
  }
  pin(sums);
  begin_products();
  UNROLLED for (int c = 0; c < passing.CHUNKS; c += 8) {
    float(*d)[4] = sums + c;
    UNROLLED for (int k = 0; k < STEP / 16; k++) {
      WGMMA(d, "{%32,%33,%34,%35}, %36, 1, 1, 1, 1",
            "r"(a[k].x), "r"(a[k].y), "r"(a[k].z), "r"(a[k].w), "l"(describe(passing, 16 * k, c)));
    }
  }
  end_products();
}

template <class... Results> INLINE void settle(Results&... results) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  (pin(results), ...);
}

#else

// Split is floats as sums of two numbers that TF32 nearly holds.
template <int N> struct Split {
  u32 high[N], low[N];

  template <class Words> INLINE Split(const Words& words) {
    auto x = from_bits<Pack<float, N>>(words);
    UNROLLED for (int i = 0; i < N; i++) {
      // The second form is quicker, and may lose a NaN, which low then keeps.
      high[i] = TF32 ? __float_as_uint(in_tf32(x.at[i])) : __float_as_uint(x.at[i]) + 0x1000 & 0xffffe000;
      low[i] = __float_as_uint(x.at[i] - __uint_as_float(high[i]));
    }
  }
};

INLINE void mma_tf32(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// multiply_add adds the product of two chunks' worth of terms to d. Tensor cores round their sums
// towards zero, so what is small is kept apart from what is large.
INLINE void multiply_add(float (&d)[4], float (&small)[4], const uint4& a, const uint2& b) {
  if constexpr (HALF) return mma(d, a, b);
  Split<4> left(a);
  Split<2> right(b);
  mma_tf32(d, left.high, right.high);
  if constexpr (TF32) return;
  mma_tf32(small, left.low, right.high);
  mma_tf32(small, left.high, right.low);
}

template <int COLUMNS> INLINE void compare(Scores& scores, Tile<ROWS, COLUMNS> own, Tile<STEP, COLUMNS> passing) {
  int first = warp_row();
  Scores small = {};
  each(scores, [](float& x, int, int) { x = 0; });
  UNROLLED for (int c = 0; c < own.CHUNKS; c += 2) {
    uint4 a = matrices<false>(own.address(first + lane() % 16, c + lane() / 16));
    UNROLLED for (int j = 0; j < STEP / 8; j += 2) {
      uint4 b = matrices<false>(passing.address(8 * j + lane() / 16 * 8 + lane() % 8, c + lane() / 8 % 2));
      multiply_add(scores[j], small[j], a, {b.x, b.y});
      multiply_add(scores[j + 1], small[j + 1], a, {b.z, b.w});
    }
  }
  if constexpr (!HALF && !TF32) each(scores, [&](float& x, int j, int e) { x += small[j][e]; });
}

template <int COLUMNS> INLINE void weigh(Sums<COLUMNS>& sums, const Scores& weights, Tile<STEP, COLUMNS> passing) {
  if constexpr (HALF) {
    UNROLLED for (int k = 0; k < STEP / 16; k++) {
      uint4 a = as_factor(weights, k);
      UNROLLED for (int c = 0; c < passing.CHUNKS; c += 2) {
        uint4 b = matrices<true>(passing.address(16 * k + lane() % 16, c + lane() / 16));
        mma(sums[c], a, {b.x, b.y});
        mma(sums[c + 1], a, {b.z, b.w});
      }
    }
  } else {
    // The terms are taken in the order that the lanes hold the weights in. Each tile's sum starts
    // from zero, or the rounding would make long ones drift.
    UNROLLED for (int j = 0; j < passing.CHUNKS / 2; j++) {
      int column = 8 * j + lane() / 4;
      auto term = [&](int k, int e) { return ((const u32*)passing.chunk(column_of(k, e), column / 4))[column % 4]; };
      float part[4] = {};
      UNROLLED for (int k = 0; k < STEP / 8; k++) {
        float4 a = {weights[k][0], weights[k][2], weights[k][1], weights[k][3]};
        multiply_add(part, part, from_bits<uint4>(a), {term(k, 0), term(k, 1)});
      }
      UNROLLED for (int e = 0; e < 4; e++) sums[j][e] += part[e];
    }
  }
}

template <class... Results> INLINE void settle(Results&...) {}

#endif

// hand_over leaves results where the tiles were, for the same thread of the first team to find with
// handed. It reports whether this is that team.
template <class... Results> INLINE bool hand_over(Results&... results) {
  if (teams() == 1) return true;
  static_assert((sizeof(Results) + ...) * THREADS <= TEAM_BYTES);
  sync_team();
  if (team() > 0) {
    float* to = (float*)team_memory(team()) + threadIdx.x;
    int at = 0;
    (each(results, [&](float x, int, int) { to[at++ * THREADS] = x; }), ...);
  }
  __syncthreads();
  return team() == 0;
}
INLINE float handed(int from, int j, int e) { return ((const float*)team_memory(from))[(4 * j + e) * THREADS + threadIdx.x]; }

// add_handed adds the other teams' sums, which followed so many numbers in hand_over.
template <int N> INLINE void add_handed(float (&sums)[N][4], int after = 0) {
#pragma unroll 1
  for (int from = 1; from < teams(); from++) each(sums, [&](float& sum, int j, int e) { sum += handed(from, after / 4 + j, e); });
}

// put stores f of the block's first so many vectors.
template <int COLUMNS, class U, class F> INLINE void put(U* first, i64 stride, int present, const Sums<COLUMNS>& sums, F f) {
  UNROLLED for (int e = 0; e < 4; e += 2) {
    int row = warp_row() + row_of(e);
    U* vector = first + row * stride;
    auto at = [&](int j, int next) { return f(sums[j][e + next]); };
    if constexpr (sizeof(U) == 2 && COLUMNS % 16 == 0) {
      // Neighbouring lanes trade, so that a row's four write a whole sector.
      bool odd = lane() % 2;
      UNROLLED for (int j = 0; j < COLUMNS / 8; j += 2) {
        u32 left = pair(at(j, 0), at(j, 1));
        u32 right = pair(at(j + 1, 0), at(j + 1, 1));
        u32 traded = __shfl_xor_sync(~0u, odd ? left : right, 1);
        if (row < present) *(uint2*)(vector + 8 * (j + odd) + lane() % 4 / 2 * 4) = odd ? uint2{traded, right} : uint2{left, traded};
      }
    } else {
      UNROLLED for (int j = 0; j < round_up(COLUMNS, 8) / 8; j++) {
        Pack<U, 2> two = {narrow<U>(at(j, 0)), narrow<U>(at(j, 1))};
        int column = column_of(j, 0);
        if (row >= present || column >= COLUMNS) continue;
        if constexpr (COLUMNS % 2 == 0) {
          store<2>(vector + column, two);
        } else {
          vector[column] = two.at[0];
          if (column + 1 < COLUMNS) vector[column + 1] = two.at[1];
        }
      }
    }
  }
}
