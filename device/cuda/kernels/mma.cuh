// Tensor cores for the 16-bit type T, from compute capability 8.0 on. Below, a
// lane is (g, t): its number divided by 4, and the remainder.

template <class U> constexpr bool is_bf16 = false;
template <> constexpr bool is_bf16<bf16> = true;

// mma adds a[16,16]·b[16,8] to d. Each word holds two neighbours along k. A lane
// has a's rows g, g+8, g, g+8 at k = 2t, 2t, 2t+8, 2t+8; b's column g at
// k = 2t, 2t+8; and d's columns 2t and 2t+1 of row g and then of row g+8.
INLINE void mma(float (&d)[4], const uint4& a, const uint2& b) {
#define MMA(types)                                                                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (is_bf16<T>) MMA("bf16.bf16");
  else MMA("f16.f16");
#undef MMA
}

INLINE u32 shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// matrices reads four 8×8 matrices; each lane names one 16-byte row. A lane
// gets elements 2t and 2t+1 of each one's row g, or of its column g.
template <bool TRANSPOSED> INLINE uint4 matrices(u32 row) {
  uint4 m;
#define LDMATRIX(form)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w) : "r"(row) : "memory")
  if constexpr (TRANSPOSED) LDMATRIX(".trans");
  else LDMATRIX("");
#undef LDMATRIX
  return m;
}

// swizzled returns the offset of a 16-byte chunk in a tile with rows of eight,
// which are permuted so that a column spans all banks.
INLINE u32 swizzled(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

// fetch starts to copy a chunk to shared memory, or zeros if it is not present.
INLINE void fetch(u32 to, const T* array, I at, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(to), "l"(array + (present ? at : 0)), "r"(present ? 16 : 0) : "memory");
}
INLINE void end_fetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> INLINE void await_fetches() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
