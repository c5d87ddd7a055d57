// The persistent kernel for wide layers at large batches, on Hopper. A block keeps the weights of 64
// outputs in shared memory, and updates the cells of 16 units. A team of BLOCKS goes through the
// sequence with TILES tiles of ROWS rows at a time, so that one is multiplied while the cells of another run.
//
// If the product has several segments of results, a block has those of its own units. If it has one,
// four blocks SHARE 64 units: each sums a quarter of the inputs, and they pass their parts through
// global memory. Either way each matrix warp's sixteen outputs are one part for one block.
//
// One thread streams a tile's operands through a ring in shared memory. Another tells the team
// when the cells have written theirs, since that waits for the writes to land.

constexpr int UNITS = 16, PAIRS = UNITS / 2, PARTS = 4, OUTPUTS = PARTS * UNITS;
constexpr int CELL_THREADS = ROWS * PAIRS, MATRIX_THREADS = 128, THREADS = CELL_THREADS + MATRIX_THREADS + 2 * 32;
constexpr int SHARERS = SHARE ? PARTS : 1, CIRCLES = BLOCKS / SHARERS;
constexpr int STAGE_CHUNKS = 16, CHUNKS = BLOCK_STAGES * STAGE_CHUNKS;  // of eight inputs

// The lanes that write a warp's outputs at once meet different banks.
typedef float Parts[ROWS][OUTPUTS + 4];

// Mailbox is a tile's memory, which starts as zeros.
struct Mailbox {
  struct alignas(128) Counter {
    u32 posts;
  } updated, multiplied[CIRCLES];
  uint4 operands[2][SHARERS * CHUNKS][ROWS];
};
static_assert(sizeof(Mailbox) == MAILBOX_BYTES, "the host's layout differs");

struct Shared {
  uint4 weights[CHUNKS][OUTPUTS];
  uint4 ring[RING][STAGE_CHUNKS][ROWS];
  u64 filled[RING], emptied[RING];
  u64 yielded, taken;
  float parts[SHARE ? 1 : ROWS][OUTPUTS + 4];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

enum Barrier { CELLS = 1, MATRIX, UPDATED };  // the last is one for each tile

// Tile is some rows of one group. The scratch memory has each one's mailbox, and then the parts that are shared.
struct Tile {
  const Sweep& l;
  int index;

  static INLINE int count(const Sweep& l) { return (l.batch + ROWS - 1) / ROWS; }
  INLINE bool exists() const { return index < count(l); }
  INLINE i64 number() const { return blockIdx.z * count(l) + index; }
  INLINE Mailbox& mailbox() const { return reinterpret_cast<Mailbox*>(l.scratch)[number()]; }
  INLINE Parts& parts(int circle, int sharer) const {
    Parts* all = reinterpret_cast<Parts*>(l.scratch + count(l) * gridDim.z * sizeof(Mailbox));
    return all[number() * BLOCKS + sharer * CIRCLES + circle];
  }
};

// each_turn calls take(tile, n, turn) for the nth of the tiles that the team has at a time.
template <class Take>
INLINE void each_turn(const Sweep& l, int first_turn, Take take) {
  ROLLED for (int first = blockIdx.y * TILES; first < Tile::count(l); first += gridDim.y * TILES) {
    ROLLED for (int turn = first_turn; turn < l.steps; turn++) {
      UNROLL for (int n = 0; n < TILES; n++)
        if (const Tile tile = {l, first + n}; tile.exists()) take(tile, n, turn);
    }
  }
}

// A circle is the blocks that share units, or one alone.
INLINE int circle() { return blockIdx.x % CIRCLES; }
INLINE int sharer() { return blockIdx.x / CIRCLES; }

INLINE void await_posts(const Mailbox::Counter& counter, u32 posts) {
  while (__any_sync(~0u, int(load_acquire(&counter.posts) - posts) < 0)) {}
}

// Ring counts the stages that have passed through it.
struct Ring {
  int stage = 0;
  u32 parity = 0;

  INLINE void advance() {
    if (++stage == RING) stage = 0, parity ^= 1;
  }
};

// stage_weights lays them out in blocks as they lie in memory, so the factor is TRANSPOSED if outputs are neighbours.
INLINE void stage_weights(Shared& shared, const Sweep& l) {
  const Factor m = factor(0);
  const Element* weights = m.in(l, blockIdx.z);
  ROLLED for (int i = threadIdx.x; i < CHUNKS * OUTPUTS; i += THREADS) {
    const int chunk = TRANSPOSED ? i / OUTPUTS : i / 8 % CHUNKS, row = TRANSPOSED ? i % OUTPUTS : i / 8 / CHUNKS * 8 + i % 8;
    const int own = TRANSPOSED ? row / 8 * 8 : row, segment = SHARE ? 0 : own / UNITS;
    const int unit = SHARE ? circle() * OUTPUTS + own : circle() * UNITS + own % UNITS;
    const int input = (sharer() * CHUNKS + chunk) * 8 + (TRANSPOSED ? row % 8 : 0);
    int output = -1;
    EACH_SEGMENT(m.results) if (g == segment && unit < result_segment(0, g).width) output = result_segment(0, g).offset + unit;
    if (output >= 0 && input < INPUTS) {
      copy_async<16>(&shared.weights[chunk][row], weights + (input * m.input_stride + output * m.output_stride));
    } else {
      shared.weights[chunk][row] = {};
    }
  }
  commit_copies();
  await_copies<0>();
  publish_factors();
}

INLINE void fetch_stage(Shared& shared, Ring ring, const uint4* from) {
  constexpr int BYTES = sizeof(shared.ring[0]);
  const u32 filled = shared_address(&shared.filled[ring.stage]);
  meter_wait(shared_address(&shared.emptied[ring.stage]), ring.parity ^ 1);
  meter_expect(filled, BYTES);
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(shared.ring[ring.stage])), "l"(from), "n"(BYTES), "r"(filled) : "memory");
}

INLINE void run_stream(Shared& shared, const Sweep& l) {
  Ring ring;
  each_turn(l, 0, [&](const Tile& tile, int, int turn) {
    const Mailbox& mailbox = tile.mailbox();
    await_posts(mailbox.updated, (turn + 1) * BLOCKS);
    if (threadIdx.x % 32 == 0) {
      asm volatile("fence.proxy.async.global;" ::: "memory");
      ROLLED for (int chunk = 0; chunk < CHUNKS; chunk += STAGE_CHUNKS, ring.advance())
        fetch_stage(shared, ring, mailbox.operands[turn % 2][sharer() * CHUNKS + chunk]);
    }
    __syncwarp();
  });
}

INLINE void run_posts(const Sweep& l) {
  each_turn(l, 0, [&](const Tile& tile, int n, int) {
    barrier_wait(UPDATED + n, CELL_THREADS + 32);
    if (threadIdx.x % 32 == 0) count_release(&tile.mailbox().updated.posts);
    __syncwarp();
  });
}

INLINE void release(Shared& shared, int stage) {
  asm volatile(IF("mbarrier.arrive.shared.b64 _, [%1]")
               ::"r"(u32(threadIdx.x % 32 == 0)), "r"(shared_address(&shared.emptied[stage])) : "memory");
}

INLINE void multiply(float (&sums)[ROWS / 2], Shared& shared, Ring& ring) {
  const Blocks weights(shared_address(shared.weights), OUTPUTS, 8), operands(shared_address(shared.ring), ROWS, 8);
  int last = 0;
  pin(sums);
  ROLLED for (int chunk = 0; chunk < CHUNKS; chunk += STAGE_CHUNKS, ring.advance()) {
    meter_wait(shared_address(&shared.filled[ring.stage]), ring.parity);
    __syncwarp();
    begin_products();
    UNROLL for (int i = 0; i < STAGE_CHUNKS; i += 2)
      wgmma(sums, weights.from((chunk + i) * OUTPUTS), operands.from((ring.stage * STAGE_CHUNKS + i) * ROWS));
    end_products();
    await_products<1>();
    if (chunk > 0) release(shared, last);
    last = ring.stage;
  }
  await_products<0>();
  pin(sums);
  release(shared, last);
}

INLINE void run_matrix(Shared& shared, const Sweep& l) {
  const int member = threadIdx.x % MATRIX_THREADS;
  Ring ring;
  u32 parity = 0;
  each_turn(l, 0, [&](const Tile& tile, int, int turn) {
    float sums[ROWS / 2] = {};
    multiply(sums, shared, ring);
    if (!SHARE) meter_wait(shared_address(&shared.taken), parity ^= 1);
    const auto parts = SHARE ? &tile.parts(circle(), sharer())[0] : &shared.parts[0];
    UNROLL for (int i = 0; i < ROWS / 2; i++)
      parts[i / 4 * 8 + member % 4 * 2 + i % 2][member / 32 * UNITS + i / 2 % 2 * 8 + member % 32 / 4] = sums[i];
    if constexpr (SHARE) {
      barrier_wait(MATRIX, MATRIX_THREADS);
      if (member == 0) count_release(&tile.mailbox().multiplied[circle()].posts);
    } else {
      mbarrier_arrive(&shared.yielded);
    }
    __syncwarp();
  });
}

// Prefetcher brings a step's inputs to the cache.
struct Prefetcher {
  template <int N, class T>
  INLINE void fetch(int, bool wanted, const T* from) {
    asm volatile(IF("prefetch.global.L2 [%1]")::"r"(u32(wanted)), "l"(from));
  }
};

INLINE void prefetch_update(const Sweep& l, const Site& s, int turn) {
  const Constants constants(l, s);
  const Cursor start(l, s);
  Prefetcher prefetcher;
  UNROLL for (int stage = 0; stage < STAGES; stage++)
    Step::fetch(stage, {l, s, start, constants, time_of(l, s, turn + (stage < AFTER_PRODUCT))}, prefetcher);
}

INLINE void run_cells(Shared& shared, const Sweep& l) {
  const int row = threadIdx.x / PAIRS, own = threadIdx.x % PAIRS * 2;
  const int unit = (circle() * SHARERS + sharer()) * UNITS + own;
  u32 parity = 1;
  Carry carries[TILES] = {};
  Live lives[TILES] = {};
  each_turn(l, -1, [&](const Tile& tile, int n, int turn) {
    Mailbox& mailbox = tile.mailbox();
    const auto receive = [&](Two* numbers) {
      if constexpr (SHARE) {
        if (threadIdx.x < 32) await_posts(mailbox.multiplied[circle()], (turn + 1) * SHARERS);
        barrier_wait(CELLS, CELL_THREADS);
        UNROLL for (int from = 0; from < SHARERS; from++)
          numbers[0] += *reinterpret_cast<const Two*>(&tile.parts(circle(), from)[row][sharer() * UNITS + own]);
      } else {
        meter_wait(shared_address(&shared.yielded), parity ^= 1);
        __syncwarp();
        EACH_SEGMENT(factor(0).results) numbers[g] = *reinterpret_cast<const Two*>(&shared.parts[row][g * UNITS + own]);
        mbarrier_arrive(&shared.taken);
      }
    };
    const Site site(l, blockIdx.z, tile.index * ROWS + row, unit);
    update(l, site, carries[n], lives[n], turn, 0, receive, [&](u32 input, Two numbers) {
      if (site.real) store(reinterpret_cast<Element*>(&mailbox.operands[(turn + 1) % 2][input / 8][row]) + input % 8, numbers);
    });
    __syncwarp();
    if (turn + 1 < l.steps) barrier_arrive(UPDATED + n, CELL_THREADS + 32);
    prefetch_update(l, site, turn + 1);
  });
}

KERNEL __launch_bounds__(THREADS, 1) sweep(const GRID_CONSTANT Sweep l) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  if (threadIdx.x == 0) {
    mbarrier_create(&shared.yielded, MATRIX_THREADS);
    mbarrier_create(&shared.taken, CELL_THREADS);
    UNROLL for (int stage = 0; stage < RING; stage++) {
      mbarrier_create(&shared.emptied[stage], MATRIX_THREADS / 32);
      meter_create(shared_address(&shared.filled[stage]));
    }
  }
  stage_weights(shared, l);
  __syncthreads();
  const int role = warpgroup() - CELL_THREADS / MATRIX_THREADS;
  if (role < 0) run_cells(shared, l);
  else if (role == 0) run_matrix(shared, l);
  else if (threadIdx.x < THREADS - 32) run_stream(shared, l);
  else run_posts(l);
}
