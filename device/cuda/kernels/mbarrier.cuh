// Mbarrier names eight bytes of shared memory. A phase of it ends once its threads have arrived, and the bytes
// that they expect have landed.
struct Mbarrier {
  u32 address;

  INLINE void create(int threads) const { asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory"); }
  INLINE void arrive() const { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory"); }
  INLINE void expect(u32 bytes) const { asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory"); }

  // await waits for the end of the current phase, unless the one before has this parity.
  INLINE void await(u32 parity) const {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(address), "r"(parity) : "memory");
  }
};
