// What the forward and backward persistent kernels share.
//
// A team of BLOCKS blocks runs one direction for a tile of the batch, and a
// block owns UNITS of the units. A tile is SUBTILES subtiles of ROWS rows. The
// subtiles take turns at the matrix warps, so that one computes while another's
// results travel. The grid's x is the block, its y the team and its z the
// direction.

constexpr int PAIRS = UNITS / 2, SITES = ceil_div(PAIRS * ROWS, CELL_THREADS), TILE = SUBTILES * ROWS;
constexpr bool ALL_POSITIONS_VALID = PAIRS * ROWS % CELL_THREADS == 0;

// Neighbouring lanes have neighbouring rows, as in a Packet.
constexpr int TWINS = smaller(ROWS, 2);

#define EACH_SUBTILE UNROLL for (int subtile = 0; subtile < SUBTILES; subtile++)
#define EACH_SITE UNROLL for (int i = 0; i < SITES; i++)
#define EACH_TILE for (i64 first = i64(blockIdx.y) * TILE; first < l.batch; first += gridDim.y * TILE)
#define ROLLED _Pragma("unroll 1")

// Position is the place in its block and subtile of a cell thread's i-th site. The
// last threads may have fewer sites; their spare positions repeat a real one.
struct Position {
  u32 row, pair;
  bool valid;

  INLINE explicit Position(int i, u32 member = cell_thread()) {
    const u32 index = i * CELL_THREADS + member;
    valid = ALL_POSITIONS_VALID || index < PAIRS * ROWS;
    row = (index / (PAIRS * TWINS) * TWINS + index % TWINS) % ROWS;
    pair = index / TWINS % PAIRS;
  }

  INLINE int unit() const { return blockIdx.x * UNITS + 2 * pair; }
  INLINE Site site(const Layer& l, int first_row) const { return Site(l, blockIdx.z, valid ? first_row + row : l.batch, unit()); }
};

// longest returns the number of steps that a tile needs. All lanes must call it.
INLINE int longest(const Layer& l, int first_row) {
  const int row = first_row + threadIdx.x % 32 % TILE;
  return __reduce_max_sync(~0u, row < l.batch ? length_of(l, row) : 0);
}

// Slot holds the cell warps' inputs for one step, fetched DEPTH steps before their use.
// A thread reads only what it fetched itself.
template <class Input>
struct Slot {
  Pair pairs[Input::SIZE][CELL_THREADS];
  Two states[Input::STATEFUL ? CELL_THREADS : 1];

  INLINE void pair(int i, const Element* from) { copy_async<sizeof(Pair)>(&pairs[i][cell_thread()], from); }
  INLINE void state(const float* from) { copy_async<sizeof(Two)>(&states[cell_thread()], from); }

  INLINE Input read() const {
    Input in;
    UNROLL for (int i = 0; i < Input::SIZE; i++) in.pairs[i] = pairs[i][cell_thread()];
    in.state = Input::STATEFUL ? states[cell_thread()] : both(0);
    return in;
  }
};

template <class Step>
using Queue = Slot<typename Step::Input>[DEPTH][SITES];

// Walk is a cell thread's way through a tile's steps, with Step being Forward
// or Backward.
template <class Step>
struct Walk {
  const Layer& l;
  Queue<Step>& queue;
  Site sites[SITES];
  Constants constants[SITES];
  Carry carries[SITES];
  Cursor starts[SITES];
  Step cells[SITES];
  int steps, t, pace;
  u32 turn = 0;

  INLINE Walk(const Layer& l, Queue<Step>& queue, int first_row, int steps, bool descending)
      : l(l), queue(queue), steps(steps), t(descending ? steps - 1 : 0), pace(descending ? -1 : 1) {
    EACH_SITE {
      sites[i] = Position(i).site(l, first_row + own_subtile() * ROWS);
      starts[i] = Cursor::start(l, sites[i]);
    }
    UNROLL for (int ahead = 0; ahead < DEPTH; ahead++) fetch(ahead);
    EACH_SITE {
      constants[i] = Constants(l, sites[i]);
      carries[i].begin(l, sites[i]);
    }
  }

  INLINE Cursor cursor(int i) const { return starts[i].after(l, t); }

  // fetch commits even when no step is left, which lets prepare count.
  INLINE void fetch(int ahead) {
    const int then = turn + ahead < steps ? t + ahead * pace : steps;
    EACH_SITE Step::fetch(starts[i].after(l, then), sites[i], then, queue[(turn + ahead) % DEPTH][i]);
    commit_copies();
  }

  // prepare does all of a step that does not need its products. Coming at the
  // end of the loop's body, it cannot be put off until they are there.
  INLINE void prepare() {
    await_copies<DEPTH - 1>();
    EACH_SITE cells[i] = Step(sites[i], t, constants[i], carries[i], queue[turn % DEPTH][i].read());
  }

  INLINE void next() {
    fetch(DEPTH);
    turn++, t += pace;
    prepare();
  }

  // finish writes the carries, and zeros for the steps that no row has.
  INLINE void finish() {
    EACH_SITE carries[i].end(l, sites[i]);
    ROLLED for (int idle = steps; idle < l.steps; idle++) EACH_SITE Step::skip(starts[i].after(l, idle), sites[i]);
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

// run_matrix is the matrix warps' part. Weights that the kernels ahead cannot
// be writing are loaded while those still run.
template <class Kernel>
INLINE void run_matrix(Kernel& kernel, const Layer& l) {
  FirstMatrix gates;
  SecondMatrix second;
  if (!l.settled) await_inputs();
  kernel.fill(gates, 0, kernel.shared.spilled);
  if constexpr (PHASES == 2) kernel.fill(second, 1, kernel.shared.spilled + FirstMatrix::SPILLED_BYTES);
  await_inputs();
  EACH_TILE ROLLED for (int steps = longest(l, first); steps > 0; steps--) kernel.multiply(gates, second);
}

// run_roles gives each warp its part, and the registers for it.
template <class Kernel>
INLINE void run_roles(Kernel& kernel, const Layer& l) {
  create_signals();
  kernel.exchange.open();
  if (threadIdx.x < MATRIX_THREADS) {
    take_registers<MATRIX_REGISTERS>();
    run_matrix(kernel, l);
  } else {
    yield_registers<CELL_REGISTERS>();
    await_inputs();
    if (threadIdx.x < MATRIX_THREADS + SUBTILES * CELL_THREADS) EACH_TILE kernel.run_cells(own_subtile(), first, longest(l, first));
  }
  kernel.exchange.close();
}

extern __shared__ __align__(128) char shared_memory[];
