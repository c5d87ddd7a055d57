// What the gathering and the scattering persistent kernels share.
//
// A team of BLOCKS blocks runs one group for a tile of the batch, and a
// block owns UNITS of the units. A tile is SUBTILES subtiles of ROWS rows. The
// subtiles take turns at the matrix warps, so that one computes while another's
// results travel. The grid's x is the block, its y the team and its z the
// group.

constexpr int PAIRS = UNITS / 2, SITES = ceil_div(PAIRS * ROWS, CELL_THREADS), TILE = SUBTILES * ROWS;
constexpr bool ALL_POSITIONS_VALID = PAIRS * ROWS % CELL_THREADS == 0;

// Neighbouring lanes have neighbouring rows, as in a Packet.
constexpr int TWINS = smaller(ROWS, 2);

#define EACH_SUBTILE UNROLL for (int subtile = 0; subtile < SUBTILES; subtile++)
#define EACH_SITE UNROLL for (int i = 0; i < SITES; i++)
#define EACH_TILE for (i64 first = i64(blockIdx.y) * TILE; first < l.batch; first += gridDim.y * TILE)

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
  INLINE Site site(const Sweep& l, int first_row) const { return Site(l, blockIdx.z, valid ? first_row + row : l.batch, unit()); }
};

// longest returns the number of steps that a tile needs. All lanes must call it.
INLINE int longest(const Sweep& l, int first_row) {
  const int row = first_row + threadIdx.x % 32 % TILE;
  return __reduce_max_sync(~0u, row < l.batch ? length_of(l, row) : 0);
}

// Slot holds the cell warps' inputs for one turn, fetched DEPTH turns before their use.
// A thread reads only what it fetched itself. What is less than a word comes with the
// word that it lies in.
struct Slot {
  alignas(16) char bytes[larger(INPUT_BYTES, 1) * CELL_THREADS];

  template <int SIZE>
  INLINE char* own(int at) {
    return bytes + at * CELL_THREADS + cell_thread() * larger(SIZE, 4);
  }

  template <int N, class T>
  INLINE void fetch(int at, bool wanted, const T* from) {
    constexpr int SIZE = N * sizeof(T);
    if constexpr (SIZE >= 4) {
      if (wanted) copy_async<SIZE>(own<SIZE>(at), from);
    } else {
      if (wanted) copy_word_async(own<SIZE>(at), from, SIZE);
    }
  }

  template <int N, class T>
  INLINE Both<Wide<T>> get(int at, bool, const T* from) {
    constexpr int SIZE = N * sizeof(T);
    return spread(load<N>(reinterpret_cast<const T*>(own<SIZE>(at) + (SIZE < 4 ? u64(from) % 4 : 0))));
  }
};

typedef Slot Queue[DEPTH][SITES];

// Walk is a cell thread's way through a tile's steps. A turn is the rest of one step and
// the lead of the next, so that nothing stands between a product and the next one's operand
// but what must. Links sends operands and receives results.
template <class Links>
struct Walk {
  const Sweep& l;
  Queue& queue;
  Links links;
  Site sites[SITES];
  Constants constants[SITES];
  Carry carries[SITES];
  Cursor starts[SITES];
  Step present[SITES], coming[SITES];
  Two numbers[SITES][MOST_SEGMENTS];  // on their way to or from a product
  int steps, t, pace;
  int turn = -1;

  INLINE Walk(const Sweep& l, Queue& queue, Links links, int first_row, int steps)
      : l(l), queue(queue), links(links), steps(steps), t(DESCENDS(blockIdx.z) ? steps : -1), pace(DESCENDS(blockIdx.z) ? -1 : 1) {
    EACH_SITE {
      sites[i] = Position(i).site(l, first_row + own_subtile() * ROWS);
      starts[i] = Cursor(l, sites[i]);
    }
    UNROLL for (int ahead = 0; ahead < DEPTH; ahead++) fetch(ahead);
    EACH_SITE {
      constants[i] = Constants(l, sites[i]);
      carries[i].begin(l, sites[i]);
    }
  }

  INLINE Moment moment(int i, int then) const { return {l, sites[i], starts[i], constants[i], then}; }
  INLINE Slot& slot(int i, int ahead) { return queue[u32(turn + 1 + ahead) % DEPTH][i]; }

  // fetch commits even when no step is left, which lets prepare count. No row runs
  // at a time outside the tile's steps.
  INLINE void fetch(int ahead) {
    const int then = t + ahead * pace;
    EACH_SITE {
      Step::fetch(LEAD, moment(i, then + pace), slot(i, ahead));
      UNROLL for (int stage = SLACK; stage < STAGES; stage++) Step::fetch(stage, moment(i, then), slot(i, ahead));
    }
    commit_copies();
  }

  // prepare does all of a turn that does not need its products. Coming at the
  // end of the loop's body, it cannot be put off until they are there.
  INLINE void prepare() {
    turn++;
    t += pace;
    fetch(DEPTH - 1);
    await_copies<DEPTH - 1>();
    EACH_SITE {
      present[i] = coming[i];
      UNROLL for (int stage = SLACK; stage < STAGES; stage++) present[i].prepare(stage, moment(i, t), slot(i, 0));
      coming[i].prepare(LEAD, moment(i, t + pace), slot(i, 0));
      present[i].save(LEAD, moment(i, t));
      present[i].compute(SLACK, moment(i, t), carries[i], numbers[i]);
      present[i].save(SLACK, moment(i, t));
    }
    links.relay(0);
  }

  INLINE void lead() {
    EACH_SITE coming[i].compute(LEAD, moment(i, t + pace), carries[i], numbers[i]);
    links.send(0, turn + 1 < steps, numbers);
  }

  INLINE void run() {
    await_copies<DEPTH - 1>();
    EACH_SITE coming[i].prepare(LEAD, moment(i, t + pace), slot(i, 0));
    lead();
    if (steps > 0) prepare();
    ROLLED while (steps > 0) {
      UNROLL for (int phase = 0; phase < PHASES; phase++) {
        links.receive(phase, numbers);
        EACH_SITE present[i].compute(AFTER_PRODUCT + phase, moment(i, t), carries[i], numbers[i]);
        if (phase + 1 < PHASES) {
          links.send(phase + 1, true, numbers);
        } else {
          lead();
        }
        EACH_SITE present[i].save(AFTER_PRODUCT + phase, moment(i, t));
        if (phase + 1 < PHASES) links.relay(phase + 1);
      }
      if (turn + 1 == steps) break;
      prepare();
    }
    EACH_SITE carries[i].end(l, sites[i]);
    ROLLED for (int idle = steps; idle < l.steps; idle++) EACH_SITE Step::skip(moment(i, idle));
  }
};

// clear zeroes shared memory, whose padding is multiplied by zero weights.
template <class Memory>
INLINE void clear(Memory& memory) {
  for (int i = threadIdx.x; i < sizeof(Memory) / 16; i += THREADS) reinterpret_cast<uint4*>(&memory)[i] = {};
}

// pinned_global keeps the compiler from working an address out again for each piece.
INLINE const Element* pinned_global(const Element* p) {
  asm volatile("" : "+l"(p));
  __builtin_assume(__isGlobal(p));
  return p;
}

// piece_of returns the weights of a phase from some units of an operand's segment to a pair of a result's.
INLINE Piece piece_of(const Element* weights, int phase, u32 operand, u32 input, u32 result, u32 output) {
  const Factor m = factor(phase);
  const Segment from = operand_segment(phase, operand), to = result_segment(phase, result);
  if (operand >= m.operands || result >= m.results || input >= from.width || output >= to.width) return Piece({}, {});
  const Element* first = weights + u32((from.offset + input) * m.input_stride + (to.offset + output) * m.output_stride);
  if (m.aligned) return Piece::whole(first, m.input_stride, m.output_stride);
  return Piece::of([&](int o, int k) { return input + k < from.width ? first[k * m.input_stride + o * m.output_stride] : Element{}; });
}

// fill gives a matrix the block's weights of a phase. The kernel says which piece lies where.
template <class Kernel, class M>
INLINE void fill(const Kernel& kernel, M& matrix, int phase, char* memory) {
  const Element* weights = pinned_global(factor(phase).in(kernel.l, blockIdx.z));
  matrix.fill(memory, [&](u32 output, u32 k) { return Kernel::piece(weights, phase, output, k); });
}

// run_matrix is the matrix warps' part. Weights that the kernels ahead cannot
// be writing are loaded while those still run.
template <class Kernel>
INLINE void run_matrix(Kernel& kernel, const Sweep& l) {
  FirstMatrix first_matrix;
  SecondMatrix second_matrix;
  ThirdMatrix third_matrix;
  if (!l.settled) await_inputs();
  char* spilled = kernel.shared.spilled;
  fill(kernel, first_matrix, 0, spilled);
  if constexpr (PHASES > 1) fill(kernel, second_matrix, 1, spilled + FirstMatrix::SPILLED_BYTES);
  if constexpr (PHASES > 2) fill(kernel, third_matrix, 2, spilled + FirstMatrix::SPILLED_BYTES + SecondMatrix::SPILLED_BYTES);
  await_inputs();
  EACH_TILE ROLLED for (int steps = longest(l, first); steps > 0; steps--) {
    kernel.multiply(first_matrix, 0);
    if constexpr (PHASES > 1) kernel.multiply(second_matrix, 1);
    if constexpr (PHASES > 2) kernel.multiply(third_matrix, 2);
  }
}

// run_roles gives each warp its part, and the registers for it.
template <class Kernel>
INLINE void run_roles(Kernel& kernel, const Sweep& l) {
  create_signals();
  kernel.exchange.open();
  if (threadIdx.x < MATRIX_THREADS) {
    take_registers<MATRIX_REGISTERS>();
    run_matrix(kernel, l);
  } else {
    yield_registers<CELL_REGISTERS>();
    await_inputs();
    if (threadIdx.x < MATRIX_THREADS + SUBTILES * CELL_THREADS) EACH_TILE {
      const int subtile = own_subtile();
      Walk(l, kernel.shared.queues[subtile], kernel.links(subtile), first, longest(l, first)).run();
    }
  }
  kernel.exchange.close();
}
