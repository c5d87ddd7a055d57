// The instructions that the persistent kernels need and C has no words for.
// Shared memory is named by its 32-bit address.

INLINE u32 shared_address(const void* p) { return u32(__cvta_generic_to_shared(p)); }

// pinned returns a value that the compiler must keep in a register. It would
// rather work an address out again at every step, just when a result is awaited.
INLINE int pinned(int v) { return __shfl_sync(~0u, v, threadIdx.x); }

template <class T>
INLINE T* pinned(T* p) {
  return static_cast<T*>(__cvta_shared_to_generic(u32(pinned(shared_address(p)))));
}

// load_shared reads 16 bytes at once, which the compiler might otherwise split.
INLINE uint4 load_shared(const void* from) {
  uint4 v;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(shared_address(from)) : "memory");
  return v;
}

// IF makes an instruction depend on operand 0. Unlike a branch, that leaves the
// compiler free to prepare the other operands early.
#define IF(instruction) "{.reg .pred wanted; setp.ne.u32 wanted, %0, 0; @wanted " instruction ";}"

INLINE void store_shared(bool wanted, void* to, uint4 v) {
  asm volatile(IF("st.shared.v4.b32 [%1], {%2, %3, %4, %5}")
               ::"r"(u32(wanted)), "r"(shared_address(to)), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w) : "memory");
}
INLINE void store_shared(bool wanted, void* to, uint2 v) {
  asm volatile(IF("st.shared.v2.b32 [%1], {%2, %3}")::"r"(u32(wanted)), "r"(shared_address(to)), "r"(v.x), "r"(v.y) : "memory");
}
INLINE void store_shared(bool wanted, void* to, u32 v) {
  asm volatile(IF("st.shared.b32 [%1], %2")::"r"(u32(wanted)), "r"(shared_address(to)), "r"(v) : "memory");
}

// A named barrier counts threads that arrive and go on, and threads that wait.
INLINE void barrier_arrive(int name, int threads) { asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory"); }
INLINE void barrier_wait(int name, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory"); }

// An mbarrier does the same, more slowly.
INLINE void mbarrier_create(u64* barrier, int threads) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(threads) : "memory");
}
INLINE u64 mbarrier_arrive(u64* barrier) {
  u64 turn;
  asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(turn) : "r"(shared_address(barrier)) : "memory");
  return turn;
}
INLINE void mbarrier_wait(u64* barrier) {
  asm volatile("{.reg .pred done; again: mbarrier.test_wait.shared.b64 done, [%0], %1; @!done bra again;}"
               ::"r"(shared_address(barrier)), "l"(mbarrier_arrive(barrier)) : "memory");
  __syncwarp();
}

// copy_async starts a copy from global memory. Copies of 16 bytes bypass the
// first-level cache, so they see what other blocks have written.
template <int BYTES>
INLINE void copy_async(void* to, const void* from) {
  if (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(BYTES) : "memory");
  }
}
// copy_word_async copies the word that some bytes lie in, and reads nothing after them.
INLINE void copy_word_async(void* to, const void* from, u32 bytes) {
  const u32 before = u64(from) % 4;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;"
               ::"r"(shared_address(to)), "l"(u64(from) - before), "r"(before + bytes) : "memory");
}
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

INLINE void count_release(u32* counter) { asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory"); }
INLINE u32 load_acquire(const u32* counter) {
  u32 v;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(v) : "l"(counter) : "memory");
  return v;
}

// These reach the second-level cache, and move each 8 bytes in one piece.
INLINE void store_relaxed(void* to, u64 v) { asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(v) : "memory"); }
INLINE void store_relaxed(void* to, u64 a, u64 b) {
  asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(to), "l"(a), "l"(b) : "memory");
}
INLINE uint4 load_relaxed(const void* from) {
  u64 a, b;
  asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];" : "=l"(a), "=l"(b) : "l"(from) : "memory");
  return {u32(a), u32(a >> 32), u32(b), u32(b >> 32)};
}

// Where the GPU allows it, groups of four warps trade registers. The host sets
// the counts to 0 if there is no need.
template <int COUNT>
INLINE void take_registers() {
  if constexpr (COUNT > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
INLINE void yield_registers() {
  if constexpr (COUNT > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// as_factor rounds a float32 to what the tensor cores read; they would truncate.
INLINE u32 as_factor(u32 bits) {
  if (TF32) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

#if TYPE == FLOAT16
#define MMA "m16n8k16.row.col.f32.f16.f16.f32"
#elif TYPE == BFLOAT16
#define MMA "m16n8k16.row.col.f32.bf16.bf16.f32"
#else
#define MMA "m16n8k8.row.col.f32.tf32.tf32.f32"
#endif

// multiply_add is a warp's tensor-core product of 16 × 32 bytes with 32 bytes × 8.
INLINE void multiply_add(float4& sum, uint4 a, u32 b0, u32 b1) {
  asm("mma.sync.aligned." MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

#if __CUDA_ARCH__ >= 900
// cluster_meet waits for all threads of the cluster. It orders no memory, which
// would take a fence across the whole GPU.
INLINE void cluster_meet() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// in_block returns the address of the same place in another block of the cluster.
INLINE u32 in_block(u32 address, int block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

// A meter is an mbarrier that turns over when the bytes it expects have landed.
INLINE void meter_create(u32 meter) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(meter) : "memory");
}
INLINE void meter_expect(u32 meter, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(meter), "r"(bytes) : "memory");
}
INLINE void meter_wait(u32 meter, u32 parity) {
  asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again;}"
               ::"r"(meter), "r"(parity) : "memory");
}

// store_metered writes into any block of the cluster and tells its meter.
#define STORE_METERED "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
INLINE void store_metered(bool wanted, u32 address, uint4 v, u32 meter) {
  asm volatile(IF(STORE_METERED ".v4.b32 [%1], {%2, %3, %4, %5}, [%6]")
               ::"r"(u32(wanted)), "r"(address), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "r"(meter) : "memory");
}
INLINE void store_metered(bool wanted, u32 address, uint2 v, u32 meter) {
  asm volatile(IF(STORE_METERED ".v2.b32 [%1], {%2, %3}, [%4]")::"r"(u32(wanted)), "r"(address), "r"(v.x), "r"(v.y), "r"(meter) : "memory");
}
#endif
