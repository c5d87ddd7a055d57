// How the BLOCKS blocks of a team pass a step's results to one another.
//
// A block's first warps hold the weights and multiply. After them, each of the
// STRANDS strands has a crew of CREW_WARPS warps that runs its cells. Going
// forward the crews produce and the matrix warps consume; going backward it is
// the other way round.
//
// In a strand's round, each block's producers put their results and then post,
// and its consumers wait. A crew that has posted calls relay when it has nothing
// better to do. No block can post a round before it has consumed the one before,
// so two buffers are enough for any sender that runs ahead.
//
// The host defines EXCHANGE as one of the types here, in cluster.cuh or in
// grid.cuh, and BACKWARD.

constexpr int CREW = 32 * CREW_WARPS;

INLINE u32 crew_strand() { return STRANDS == 1 ? 0 : (threadIdx.x - MATRIX_THREADS) / CREW; }
INLINE u32 crew_member() { return (threadIdx.x - MATRIX_THREADS) % CREW; }

// A strand's named barriers. The first two join its crew and the matrix warps.
enum Signal { LOCAL, EXCHANGED, CREW_ONLY };
INLINE int party(Signal s) { return s == CREW_ONLY ? CREW : MATRIX_THREADS + CREW; }

#if TRACEABLE
// The same barriers in shared memory, where a race checker can follow them.
__shared__ u64 signals[3][STRANDS];
INLINE void create_signals() {
  if (threadIdx.x < 3) UNROLL for (int i = 0; i < STRANDS; i++) mbarrier_create(&signals[threadIdx.x][i], party(Signal(threadIdx.x)));
}
INLINE void signal(Signal s, int strand) { mbarrier_arrive(&signals[s][strand]); }
INLINE void await(Signal s, int strand) { mbarrier_wait(&signals[s][strand]); }
#else
INLINE void create_signals() {}
INLINE void signal(Signal s, int strand) { barrier_arrive(1 + s * STRANDS + strand, party(s)); }
INLINE void await(Signal s, int strand) { barrier_wait(1 + s * STRANDS + strand, party(s)); }
#endif

// A round brings SHARE bytes from each block to an inbox of CAPACITY. Going
// forward all blocks get the same bytes, and the rest of the inbox is padding.
constexpr int SHARE = UNITS * ROWS * (BACKWARD ? SPLIT * sizeof(float) : sizeof(Element));
constexpr int CAPACITY = BACKWARD ? BLOCKS * SHARE : OPERAND_BYTES;

template <int BUFFERS>
struct Inboxes {
  alignas(128) char inboxes[STRANDS][BUFFERS][CAPACITY];
};

// Rounds is what all exchanges have, and what they do unless they say otherwise.
template <class SharedMemory>
struct Rounds {
  typedef SharedMemory Memory;
  // Whether a forward crew must put 16 bytes at a time, to each block in turn.
  static constexpr bool ADDRESSED = false;

  Memory& memory;
  char* scratch;
  u32 round = 0;

  INLINE Rounds(Memory& memory, char* scratch) : memory(memory), scratch(scratch) {}

  INLINE char* inbox(int strand) const { return memory.inboxes[strand][round % (sizeof(memory.inboxes[0]) / CAPACITY)]; }
  INLINE void open() const { __syncthreads(); }
  INLINE void relay(int) const {}
  INLINE void close() const {}
};

// Solo is for a team of one block.
struct Solo : Rounds<Inboxes<1>> {
  using Rounds::Rounds;

  template <class Data>
  INLINE void put(bool wanted, int strand, int, int offset, Data data) const {
    store_shared(wanted, inbox(strand) + offset, data);
  }

  INLINE void post(int strand) const { signal(EXCHANGED, strand); }

  INLINE const char* wait(int strand) const {
    await(EXCHANGED, strand);
    return inbox(strand);
  }
};
