// How the BLOCKS blocks of a team pass a step's results to one another.
//
// Warps are specialized. A block's first ones, the matrix warps, hold the weights
// and multiply. After them, each of the SUBTILES subtiles has CELL_WARPS cell
// warps, which run its cells. In a kernel that gathers, the cell warps produce and the
// matrix warps consume; in one that scatters it is the other way round.
//
// In a subtile's round, each block's producers put their results and then post,
// and its consumers wait. Cell warps that have posted call relay when they have
// nothing better to do. No block can post a round before it has consumed the one
// before, so two buffers are enough for any sender that runs ahead.
//
// The host defines EXCHANGE as one of the types here, in cluster.cuh or in
// grid.cuh, and SCATTERS.

typedef Matrix<SLICE_0, SPLIT> FirstMatrix;
typedef Matrix<SLICE_1, SPLIT> SecondMatrix;
typedef Matrix<SLICE_2, SPLIT> ThirdMatrix;
constexpr int OPERAND_BYTES = larger(larger(FirstMatrix::OPERAND_BYTES, SecondMatrix::OPERAND_BYTES), ThirdMatrix::OPERAND_BYTES);
constexpr int SPILLED_BYTES = FirstMatrix::SPILLED_BYTES + SecondMatrix::SPILLED_BYTES + ThirdMatrix::SPILLED_BYTES;

// In a gathered operand, each segment starts a chunk.
constexpr int SEGMENT = ceil_div(PADDED_SPAN, CHUNK) * CHUNK;

constexpr int CELL_THREADS = 32 * CELL_WARPS;

INLINE u32 own_subtile() { return SUBTILES == 1 ? 0 : (threadIdx.x - MATRIX_THREADS) / CELL_THREADS; }
INLINE u32 cell_thread() { return (threadIdx.x - MATRIX_THREADS) % CELL_THREADS; }

// A subtile's named barriers. The first two join its cell warps and the matrix warps.
enum Signal { LOCAL, EXCHANGED, CELLS_ONLY };
INLINE int party(Signal s) { return s == CELLS_ONLY ? CELL_THREADS : MATRIX_THREADS + CELL_THREADS; }

#if TRACEABLE
// The same barriers in shared memory, where a race checker can follow them.
__shared__ u64 signals[3][SUBTILES];
INLINE void create_signals() {
  if (threadIdx.x < 3) UNROLL for (int i = 0; i < SUBTILES; i++) mbarrier_create(&signals[threadIdx.x][i], party(Signal(threadIdx.x)));
}
INLINE void signal(Signal s, int subtile) { mbarrier_arrive(&signals[s][subtile]); }
INLINE void await(Signal s, int subtile) { mbarrier_wait(&signals[s][subtile]); }
#else
INLINE void create_signals() {}
INLINE void signal(Signal s, int subtile) { barrier_arrive(1 + s * SUBTILES + subtile, party(s)); }
INLINE void await(Signal s, int subtile) { barrier_wait(1 + s * SUBTILES + subtile, party(s)); }
#endif

// A round brings a share of bytes from each block to an inbox of CAPACITY. In gathering
// all blocks get the same bytes, and the rest of the inbox is padding.
constexpr __device__ int share(int phase) {
  return UNITS * ROWS * (SCATTERS ? factor(phase).results * SPLIT * sizeof(float) : factor(phase).operands * sizeof(Element));
}
constexpr int CAPACITY = SCATTERS ? PADDED_SPAN * ROWS * MOST_RESULTS * SPLIT * sizeof(float) : OPERAND_BYTES;

template <int BUFFERS>
struct Inboxes {
  alignas(128) char inboxes[SUBTILES][BUFFERS][CAPACITY];
};

// Rounds is what all exchanges have, and what they do unless they say otherwise.
template <class SharedMemory>
struct Rounds {
  typedef SharedMemory Memory;
  // Whether gathering cell warps must put 16 bytes at a time, to each block in turn.
  static constexpr bool ADDRESSED = false;

  Memory& memory;
  char* scratch;
  u32 round = 0;

  INLINE Rounds(Memory& memory, char* scratch) : memory(memory), scratch(scratch) {}

  INLINE char* inbox(int subtile) const { return memory.inboxes[subtile][round % (sizeof(memory.inboxes[0]) / CAPACITY)]; }
  INLINE void open() const { __syncthreads(); }
  INLINE void relay(int phase, int) const {}
  INLINE void close() const {}
};

// Solo is for a team of one block.
struct Solo : Rounds<Inboxes<1>> {
  using Rounds::Rounds;

  template <class Data>
  INLINE void put(bool wanted, int subtile, int, int offset, Data data) const {
    store_shared(wanted, inbox(subtile) + offset, data);
  }

  INLINE void post(int phase, int subtile) const { signal(EXCHANGED, subtile); }

  INLINE const char* wait(int phase, int subtile) const {
    await(EXCHANGED, subtile);
    return inbox(subtile);
  }
};
