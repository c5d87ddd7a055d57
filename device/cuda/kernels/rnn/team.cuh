// What the forward and backward persistent kernels share.
//
// A team of BLOCKS blocks runs one direction for a tile of the batch, and a
// block owns UNITS of the units. A tile is STRANDS strands of ROWS rows; the
// strands take turns, so that one computes while another's results travel. The
// grid's x is the block, its y the team and its z the direction.
//
// A block's first warps hold the weights and multiply. The next CELL_WARPS run
// the cells, each thread SITES sites of each strand. Couriers come last.

constexpr int CELL_THREADS = 32 * CELL_WARPS, WORKERS = MATRIX_THREADS + CELL_THREADS, THREADS = WORKERS + COURIER_THREADS;
constexpr int PAIRS = UNITS / 2, SITES = ceil_div(PAIRS * ROWS, CELL_THREADS), TILE = STRANDS * ROWS;

// Neighbouring lanes have neighbouring rows, as in a Packet.
constexpr int TWINS = smaller(ROWS, 2);

#define EACH_STRAND UNROLL for (int strand = 0; strand < STRANDS; strand++)
#define EACH_SITE UNROLL for (int i = 0; i < SITES; i++)
#define EACH_TILE for (i64 first = i64(blockIdx.y) * TILE; first < l.batch; first += gridDim.y * TILE)

typedef Matrix<SLICE_0> FirstMatrix;
typedef Matrix<SLICE_1> SecondMatrix;
constexpr int OPERAND_BYTES = larger(FirstMatrix::OPERAND_BYTES, SecondMatrix::OPERAND_BYTES);

// Seat is a site's place in its block and strand. The last threads may have
// fewer sites than the others; their spare seats repeat a real one's place.
struct Seat {
  int row, pair;
  bool taken;

  INLINE explicit Seat(int i) {
    const u32 index = i * CELL_THREADS + threadIdx.x - MATRIX_THREADS;
    taken = PAIRS * ROWS % CELL_THREADS == 0 || index < PAIRS * ROWS;
    row = (index / (PAIRS * TWINS) * TWINS + index % TWINS) % ROWS;
    pair = index / TWINS % PAIRS;
  }

  INLINE int unit() const { return blockIdx.x * UNITS + 2 * pair; }
  INLINE Site site(const Layer& l, int first_row) const { return Site(l, blockIdx.z, taken ? first_row + row : l.batch, unit()); }
};

// longest returns the number of steps that a tile needs. All lanes must call it.
INLINE int longest(const Layer& l, int first_row) {
  const int row = first_row + threadIdx.x % 32 % TILE;
  return __reduce_max_sync(~0u, row < l.batch ? clamp_length(l.lengths, row, l.steps) : 0);
}

// Queue holds the cell threads' inputs, fetched DEPTH steps before their use.
// A thread reads only what it fetched itself.
template <class Input>
struct Queue {
  struct Slot {
    Pair pairs[Input::SIZE][CELL_THREADS];
    Two states[Input::STATEFUL ? CELL_THREADS : 1];

    static INLINE int me() { return threadIdx.x - MATRIX_THREADS; }
    INLINE void pair(int i, const Element* from) { copy_async<sizeof(Pair)>(&pairs[i][me()], from); }
    INLINE void state(const float* from) { copy_async<sizeof(Two)>(&states[me()], from); }

    INLINE Input read() const {
      Input in;
      UNROLL for (int i = 0; i < Input::SIZE; i++) in.pairs[i] = pairs[i][me()];
      in.state = Input::STATEFUL ? states[me()] : both(0);
      return in;
    }
  };

  Slot slots[DEPTH][STRANDS][SITES];
};

// Walk is a cell thread's way through a tile's steps, with Step being Forward
// or Backward.
template <class Step>
struct Walk {
  const Layer& l;
  Queue<typename Step::Input>& queue;
  Site sites[STRANDS][SITES];
  Constants constants[SITES];
  Carry carries[STRANDS][SITES];
  Cursor cursors[SITES];  // of the first strand
  int steps, t, pace;
  u32 turn = 0;

  INLINE Walk(const Layer& l, Queue<typename Step::Input>& queue, int first_row, int steps, bool descending)
      : l(l), queue(queue), steps(steps), t(descending ? steps - 1 : 0), pace(descending ? -1 : 1) {
    EACH_STRAND EACH_SITE sites[strand][i] = Seat(i).site(l, first_row + strand * ROWS);
    EACH_SITE cursors[i] = Cursor::at(l, sites[0][i], t);
    _Pragma("unroll 1") for (int ahead = 0; ahead < DEPTH; ahead++) EACH_STRAND fetch(strand, ahead);
    EACH_SITE constants[i] = Constants(l, sites[0][i]);
    EACH_STRAND EACH_SITE carries[strand][i].begin(l, sites[strand][i]);
  }

  INLINE Cursor cursor(int strand, int i) const { return cursors[i].plus(strand * ROWS); }

  // fetch commits even when no step is left, which lets await count.
  INLINE void fetch(int strand, int ahead) {
    const int then = turn + ahead < steps ? t + ahead * pace : steps;
    EACH_SITE Step::fetch(cursor(strand, i).plus(i64(ahead * pace) * l.batch), sites[strand][i], then, queue.slots[(turn + ahead) % DEPTH][strand][i]);
    commit_copies();
  }

  static INLINE void await() { await_copies<DEPTH * STRANDS - 1>(); }
  INLINE typename Step::Input input(int strand, int i) const { return queue.slots[turn % DEPTH][strand][i].read(); }

  INLINE void next() {
    turn++, t += pace;
    EACH_SITE cursors[i] = cursors[i].plus(i64(pace) * l.batch);
  }

  // finish writes the carries, and zeros for the steps that no row has.
  INLINE void finish() {
    EACH_STRAND EACH_SITE carries[strand][i].end(l, sites[strand][i]);
    _Pragma("unroll 1") for (int idle = steps; idle < l.steps; idle++) {
      EACH_STRAND EACH_SITE Step::skip(Cursor::at(l, sites[strand][i], idle), sites[strand][i]);
    }
  }
};

// gather adds COUNT parts of a product that lie STRIDE bytes apart.
template <int COUNT, int STRIDE>
INLINE Two gather(const char* first) {
  if constexpr (COUNT == 1) {
    return *reinterpret_cast<const Two*>(first);
  } else {
    return gather<COUNT / 2, STRIDE>(first) + gather<COUNT - COUNT / 2, STRIDE>(first + COUNT / 2 * STRIDE);
  }
}

// clear zeroes shared memory, whose padding is multiplied by zero weights.
template <class Memory>
INLINE void clear(Memory& memory) {
  for (int i = threadIdx.x; i < sizeof(Memory) / 16; i += THREADS) reinterpret_cast<uint4*>(&memory)[i] = {};
}

// run_roles gives each warp its part.
template <class Kernel>
INLINE void run_roles(Kernel& kernel, const Layer& l) {
  kernel.exchange.open();
  if (threadIdx.x < MATRIX_THREADS) {
    kernel.multiply();
  } else if (threadIdx.x < WORKERS) {
    EACH_TILE kernel.run_cells(first, longest(l, first));
  } else {
#if TEAM == GRID
    EACH_TILE for (i64 n = i64(longest(l, first)) * PHASES; n > 0; n--) kernel.exchange.deliver((threadIdx.x - WORKERS) / 32);
#endif
  }
  kernel.exchange.close();
}

extern __shared__ __align__(128) char shared_memory[];
