// Hopper's products, which four warps make of two factors in shared memory while they go on with
// other work. The host generates wgmma(d, a, b) for each width, which starts to add a[64,16]·b[16,N]
// to d. Warp w has rows 16w on, and d[4j] to d[4j+3] are what mma would leave of columns 8j on.

// A factor is made of blocks of 8 × 8 elements, each in 128 bytes on end that start at any multiple
// of 16. Each 16 of them lie along the sum, or across it in a factor that the host calls transposed.
struct Blocks {
  u64 descriptor;

  // The distances from block to block, like all here, are in units of 16 bytes.
  INLINE Blocks(u32 address, u32 along, u32 across) : descriptor((u64)across << 32 | along << 16 | address / 16 % (1 << 14)) {}
  INLINE u64 from(u32 offset) const { return descriptor >> 32 << 32 | (u32)descriptor + offset; }
};

// Or it is made of rows of 2, 4 or 8 CHUNKS of 16 bytes, which are permuted by their address so that a column
// spans all banks. Copies from global memory are several times as fast if they keep a row together like that.
template <int CHUNKS> struct Rows : Blocks {
  INLINE explicit Rows(const uint4* first) : Blocks(__cvta_generic_to_shared(first), 8 * CHUNKS, 8 * CHUNKS) {
    descriptor |= u64(CHUNKS == 8 ? 1 : CHUNKS == 4 ? 2 : 3) << 62;
  }

  static INLINE uint4* place(uint4* row, u32 chunk) { return row + (chunk ^ (u32)__cvta_generic_to_shared(row) / 128 % CHUNKS); }
};

// The products see what a thread has put in shared memory after this and a barrier.
INLINE void publish_factors() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// pin keeps the compiler from moving work on sums across this point.
template <int N> INLINE void pin(float (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// The shuffle tells the compiler that all lanes agree.
INLINE int warpgroup() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }
