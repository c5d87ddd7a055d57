// How the BLOCKS blocks of a team pass a step's results to one another.
//
// In a round, each block's PRODUCERS threads put packets and then post, and
// each block's CONSUMERS threads wait for BYTES bytes. No block can post a
// round before it has consumed the one before, so two buffers are enough for
// any sender that runs ahead. Each of the STRANDS strands has its own rounds.

#define SOLO 0     // one block, through its shared memory
#define CLUSTER 1  // a cluster, whose blocks the hardware starts together
#define GRID 2     // a cooperative launch, through global memory

constexpr int COURIER_THREADS = TEAM == GRID ? 32 * STRANDS : 0;

// The named barriers of a strand.
enum Signal { LOCAL, POSTED, DELIVERED };
INLINE int barrier_of(Signal signal, int strand) { return 1 + signal * STRANDS + strand; }

// An inbox has CAPACITY bytes. Under BROADCAST all blocks get the same ones.
template <int PRODUCERS, int CONSUMERS, int BYTES, int CAPACITY, bool BROADCAST>
struct Exchange {
  static constexpr int BUFFERS = TEAM == CLUSTER ? 2 : 1;

  struct Memory {
    alignas(128) char inbox[STRANDS][BUFFERS][CAPACITY];
    unsigned long long meters[STRANDS][2];
  };

  Memory& memory;
  u32 round = 0;

  INLINE char* inbox(int strand) const { return memory.inbox[strand][round % BUFFERS]; }

#if TEAM == SOLO
  INLINE Exchange(Memory& memory, char*) : memory(*pinned(&memory)) {}
  INLINE void open() const { __syncthreads(); }
  INLINE void close() const {}

  template <class Data>
  INLINE void put(bool wanted, int strand, int, int offset, Data data) const {
    store_shared(wanted, inbox(strand) + offset, data);
  }

  INLINE void post(int strand) const { barrier_arrive(barrier_of(POSTED, strand), PRODUCERS + CONSUMERS); }

  INLINE const char* wait(int strand, bool) const {
    barrier_wait(barrier_of(POSTED, strand), PRODUCERS + CONSUMERS);
    return inbox(strand);
  }

#elif TEAM == CLUSTER
  INLINE Exchange(Memory& memory, char*) : memory(*pinned(&memory)) {}

  // No block may write to another that has not yet started or has already ended.
  INLINE void open() const {
    if (threadIdx.x < 2 * STRANDS) meter_create(shared_address(&memory.meters[0][0] + threadIdx.x));
    __syncwarp();
    close();
  }

  INLINE void close() const {
    cluster_arrive();
    cluster_wait();
  }

  template <class Data>
  INLINE void put(bool wanted, int strand, int block, int offset, Data data) const {
    const u32 base = in_block(shared_address(&memory), block);
    const u32 meters = sizeof(memory.inbox) + (2 * strand + round % 2) * 8;
    store_metered(wanted, base + (2 * strand + round % 2) * CAPACITY + offset, data, base + meters);
  }

  INLINE void post(int) const {}

  // Exactly one of the consumers is the leader.
  INLINE const char* wait(int strand, bool leader) const {
    const u32 meter = shared_address(&memory.meters[strand][round % 2]);
    if (leader) meter_expect(meter, BYTES);
    meter_wait(meter, round / 2 % 2);
    return inbox(strand);
  }

#else
  // A team's global memory, which the host clears: see shape.go.
  struct Office {
    struct alignas(128) { u32 posts; } counters[STRANDS];
    char boxes[STRANDS][2][BROADCAST ? 1 : BLOCKS][CAPACITY];
  };
  static_assert(sizeof(Office) == OFFICE_BYTES, "the host's layout differs");
  Office& office;

  INLINE Exchange(Memory& memory, char* scratch)
      : memory(*pinned(&memory)), office(reinterpret_cast<Office*>(scratch)[blockIdx.z * gridDim.y + blockIdx.y]) {}
  INLINE void open() const { __syncthreads(); }
  INLINE void close() const {}

  template <class Data>
  INLINE void put(bool wanted, int strand, int block, int offset, Data data) const {
    if (wanted) *reinterpret_cast<Data*>(office.boxes[strand][round % 2][block] + offset) = data;
  }

  INLINE void post(int strand) const { barrier_arrive(barrier_of(POSTED, strand), PRODUCERS + 32); }

  INLINE const char* wait(int strand, bool) const {
    barrier_wait(barrier_of(DELIVERED, strand), CONSUMERS + 32);
    return inbox(strand);
  }

  // deliver is a round as a strand's courier warp sees it. The courier does the
  // slow part, so that the other warps are free for other strands.
  INLINE void deliver(int strand) {
    const int lane = threadIdx.x % 32;
    barrier_wait(barrier_of(POSTED, strand), PRODUCERS + 32);
    if (lane == 0) {
      u32* posts = &office.counters[strand].posts;
      count_release(posts);
      while (int(load_acquire(posts) - (round + 1) * BLOCKS) < 0) {}
    }
    __syncwarp();
    const char* box = office.boxes[strand][round % 2][BROADCAST ? 0 : blockIdx.x];
    _Pragma("unroll 8") for (int at = 16 * lane; at < CAPACITY; at += 512) copy_async<16>(inbox(strand) + at, box + at);
    commit_copies();
    await_copies<0>();
    barrier_arrive(barrier_of(DELIVERED, strand), CONSUMERS + 32);
    round++;
  }
#endif
};
