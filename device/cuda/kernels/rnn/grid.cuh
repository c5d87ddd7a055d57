// Exchanges through global memory, for a cooperative launch. The scratch memory
// has a mailbox for each subtile of each team; see Mailbox in memory.go.
//
// A warp's lanes vote to stop polling together. If they stop one by one, CUDA 13.0's compiler
// may drop the __syncwarp that follows, and part of the warp passes the next barrier alone.

INLINE int mailbox_of(int subtile) { return (blockIdx.z * gridDim.y + blockIdx.y) * SUBTILES + subtile; }
INLINE int mailboxes() { return gridDim.z * gridDim.y * SUBTILES; }

constexpr int BOXES = SCATTERS ? BLOCKS : 1;

// GridCounted has each block count itself in once its results are written. The
// cell warps do all the slow parts, which leaves the matrix warps free for other subtiles.
struct GridCounted : Rounds<Inboxes<1>> {
  using Rounds::Rounds;
  struct alignas(128) Counter {
    u32 posts;
  };
  typedef char Boxes[2][BOXES][CAPACITY];

  INLINE u32* posts(int subtile) const { return &reinterpret_cast<Counter*>(scratch)[mailbox_of(subtile)].posts; }
  INLINE char* box(int subtile, int block) const {
    return reinterpret_cast<Boxes*>(scratch + mailboxes() * sizeof(Counter))[mailbox_of(subtile)][round % 2][SCATTERS ? block : 0];
  }

  template <class Data>
  INLINE void put(bool wanted, int subtile, int block, int offset, Data data) const {
    if (wanted) *reinterpret_cast<Data*>(box(subtile, block) + offset) = data;
  }

  INLINE void announce(Signal posted, int subtile) const {
    await(posted, subtile);
    if (cell_thread() == 0) count_release(posts(subtile));
  }

  INLINE void collect(int subtile) const {
    while (__any_sync(~0u, int(load_acquire(posts(subtile)) - (round + 1) * BLOCKS) < 0)) {}
    const char* from = box(subtile, blockIdx.x);
    _Pragma("unroll 8") for (int at = 16 * cell_thread(); at < CAPACITY; at += 16 * CELL_THREADS)
      copy_async<16>(inbox(subtile) + at, from + at);
    commit_copies();
    await_copies<0>();
  }

  INLINE void post(int phase, int subtile) const { SCATTERS ? signal(EXCHANGED, subtile) : announce(CELLS_ONLY, subtile); }

  INLINE void relay(int phase, int subtile) const {
    collect(subtile);
    signal(EXCHANGED, subtile);
  }

  INLINE const char* wait(int phase, int subtile) const {
    if (SCATTERS) announce(EXCHANGED, subtile), collect(subtile);
    await(SCATTERS ? CELLS_ONLY : EXCHANGED, subtile);
    return inbox(subtile);
  }
};

// GridTagged writes the round's number beside every word, and has the matrix
// warps read until all numbers are right. That doubles the bytes but saves a
// fence and a trip to memory, which suits a single subtile of few rows.
struct GridTagged : Rounds<Inboxes<2>> {
  using Rounds::Rounds;
  typedef char Boxes[2][BOXES][2 * CAPACITY];

  INLINE char* box(int block) const { return reinterpret_cast<Boxes*>(scratch)[mailbox_of(0)][round % 2][SCATTERS ? block : 0]; }
  INLINE u64 tagged(u32 word) const { return u64(round + 1) << 32 | word; }

  INLINE void put(bool wanted, int, int block, int offset, u32 data) const {
    if (wanted) store_relaxed(box(block) + 2 * offset, tagged(data));
  }
  INLINE void put(bool wanted, int, int block, int offset, uint2 data) const {
    if (wanted) store_relaxed(box(block) + 2 * offset, tagged(data.x), tagged(data.y));
  }
  INLINE void put(bool wanted, int, int block, int offset, uint4 data) const {
    put(wanted, 0, block, offset, uint2{data.x, data.y});
    put(wanted, 0, block, offset + 8, uint2{data.z, data.w});
  }

  static INLINE bool is_sent(int phase, u32 at) {
    if (SCATTERS) return at < BLOCKS * share(phase);
    const u32 k = (at / (ROWS * 64) * 64 + at % 64) / sizeof(Element);
    return factor(phase).operands == 1 ? k < PADDED_SPAN : k < factor(phase).operands * SEGMENT && k % SEGMENT < PADDED_SPAN;
  }

  INLINE void collect(int phase) const {
    constexpr int WARP_BYTES = 8 * 32, STRIDE = 8 * MATRIX_THREADS, AT_ONCE = smaller(ceil_div(CAPACITY, STRIDE), 4);
    _Pragma("unroll 1") for (u32 first = 8 * threadIdx.x; first / WARP_BYTES * WARP_BYTES < CAPACITY; first += AT_ONCE * STRIDE) {
      uint4 read[AT_ONCE];
      for (bool stale = true; stale; stale = __any_sync(~0u, stale)) {
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
          read[i] = {0, round + 1, 0, round + 1};
          if (is_sent(phase, first + i * STRIDE)) read[i] = load_relaxed(box(blockIdx.x) + 2 * (first + i * STRIDE));
        }
        stale = false;
        UNROLL for (int i = 0; i < AT_ONCE; i++) stale |= read[i].y != round + 1 || read[i].w != round + 1;
      }
      UNROLL for (int i = 0; i < AT_ONCE; i++)
        store_shared(is_sent(phase, first + i * STRIDE), inbox(0) + first + i * STRIDE, uint2{read[i].x, read[i].z});
    }
    __syncwarp();
  }

  INLINE void post(int phase, int) const {
    if (SCATTERS) collect(phase), signal(EXCHANGED, 0);
  }

  INLINE const char* wait(int phase, int) const {
    constexpr int MATRIX_ONLY = 1 + CELLS_ONLY;  // the cell warps have no use for their own
    if (SCATTERS) {
      await(EXCHANGED, 0);
    } else {
      collect(phase);
      barrier_wait(MATRIX_ONLY, MATRIX_THREADS);
    }
    return inbox(0);
  }
};

static_assert(SUBTILES * sizeof(EXCHANGE::Boxes) + COUNTER_BYTES == MAILBOX_BYTES, "the host's layout differs");
