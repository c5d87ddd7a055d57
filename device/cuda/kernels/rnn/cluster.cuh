// The exchange within a cluster, whose blocks the hardware starts together. The
// data lands in the receiver's shared memory, where a meter counts it.

struct Metered : Inboxes<2> {
  u64 meters[SUBTILES][2];
};

struct Cluster : Rounds<Metered> {
  using Rounds::Rounds;
  static constexpr bool ADDRESSED = true;

  // No block may write to another that has not yet started or has already ended.
  INLINE void open() const {
    if (threadIdx.x == 0) UNROLL for (int i = 0; i < 2 * SUBTILES; i++) meter_create(shared_address(&memory.meters[i / 2][i % 2]));
    __syncthreads();
    cluster_meet();
  }

  INLINE void close() const { cluster_meet(); }

  template <class Data>
  INLINE void put(bool wanted, int subtile, int block, int offset, Data data) const {
    const u32 base = in_block(shared_address(&memory), block), buffer = 2 * subtile + round % 2;
    const u32 meters = reinterpret_cast<char*>(memory.meters) - reinterpret_cast<char*>(&memory);  // padding may lie before them
    store_metered(wanted, base + buffer * CAPACITY + offset, data, base + meters + buffer * sizeof(u64));
  }

  // A race checker does not see that a block's own stores hold up its meter.
  INLINE void post(int phase, int subtile) const {
    if (TRACEABLE) signal(EXCHANGED, subtile);
  }

  INLINE const char* wait(int phase, int subtile) const {
    const u32 meter = shared_address(&memory.meters[subtile][round % 2]);
    if (SCATTERS ? cell_thread() == 0 : threadIdx.x == 0) meter_expect(meter, BLOCKS * share(phase));
    meter_wait(meter, round / 2 % 2);
    if (TRACEABLE) await(EXCHANGED, subtile);
    return inbox(subtile);
  }
};
