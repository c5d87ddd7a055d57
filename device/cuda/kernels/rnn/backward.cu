// The persistent backward kernel. A block holds the same rows of the weights as
// going forward, transposed. In each phase its matrix warps multiply only the
// block's own gate gradients, and scatter that part of every unit's gradient to
// the unit's owner, whose cell warps add the parts in a fixed order. That moves half
// the bytes that broadcasting an LSTM's gate gradients would.

constexpr int PART_BYTES = UNITS * ROWS * sizeof(float), PARTS = BLOCKS * SPLIT;

struct Shared {
  EXCHANGE::Memory exchange;
  alignas(128) char operands[SUBTILES][2][OPERAND_BYTES];
  Queue<Backward> queues[SUBTILES];
  alignas(128) char spilled[FirstMatrix::SPILLED_BYTES + SecondMatrix::SPILLED_BYTES + 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

// Places is where a site's gate gradients go in an operand. If a block's units
// are whole chunks, all lie at fixed distances from the first.
struct Places {
  static constexpr int COUNT = UNITS % CHUNK == 0 ? 1 : GATES;
  char* at[COUNT];

  Places() = default;
  INLINE Places(char* operand, const Position& position) {
    UNROLL for (int g = 0; g < COUNT; g++) at[g] = pinned(operand + operand_offset(position.row, g * UNITS + 2 * position.pair));
  }

  INLINE char* of(int gate) const { return at[gate % COUNT] + gate / COUNT * UNITS * ROWS * sizeof(Element); }
};

struct BackwardKernel {
  const Layer& l;
  Shared& shared;
  EXCHANGE exchange;

  template <class M>
  INLINE void fill(M& matrix, int phase, char* memory) {
    const Factor m = factor(phase);
    const Element* weights = m.in(l.pass[blockIdx.z]);
    matrix.fill(memory, [&](u32 output, u32 k) {
      const int gate = k / UNITS, unit = blockIdx.x * UNITS + k % UNITS;
      if (gate >= m.gates || unit >= m.rows || output >= m.columns) return Piece({}, {});
      return Piece::across(weights + (gate * m.rows + unit) * m.columns + output, m.columns);
    });
  }

  template <class M>
  INLINE void multiply(const M& matrix) {
    ROLLED for (int subtile = 0; subtile < SUBTILES; subtile++) {
      await(LOCAL, subtile);
      matrix.multiply(shared.operands[subtile][exchange.round % 2], [&](bool wanted, u32 output, int row, Packet packet) {
        const bool owned = M::OUTPUTS == BLOCKS * UNITS || output < BLOCKS * UNITS;
        const int offset = (blockIdx.x * SPLIT + M::part()) * PART_BYTES + product_offset(row, output % UNITS / 2);
        exchange.put(wanted && owned, subtile, owned ? output / UNITS : 0, offset, packet);
      });
      exchange.post(subtile);
    }
    exchange.round++;
  }

  INLINE void multiply(const FirstMatrix& gates, const SecondMatrix& second) {
    if (PHASES == 2) multiply(second);
    multiply(gates);
  }

  // hand_over undoes a phase, and gives the matrix warps its operand.
  INLINE void hand_over(Walk<Backward>& w, int subtile, int phase, const Two* products, const Places* places) {
    EACH_SITE {
      Two operand[4];
      w.cells[i].retreat(phase, products[i], w.sites[i], w.constants[i], w.carries[i], operand);
      UNROLL for (int g = 0; g < factor(phase).gates; g++) {
        store_shared(Position(i).valid, places[i].of(g) + exchange.round % 2 * OPERAND_BYTES, Operand(operand[g]).whole());
      }
    }
    signal(LOCAL, subtile);
  }

  // receive waits for the team's parts and adds them up.
  INLINE void receive(int subtile, Two* products) {
    const char* inbox = exchange.wait(subtile);
    EACH_SITE products[i] = gather<PARTS, PART_BYTES>(inbox + product_offset(Position(i).row, Position(i).pair));
    exchange.round++;
  }

  INLINE void run_cells(int subtile, int first_row, int steps) {
    Walk<Backward> w(l, shared.queues[subtile], first_row, steps, !reads_backwards(blockIdx.z));
    Tally tallies[SITES] = {};
    if (l.carry_in) EACH_SITE tallies[i].resume(l, w.sites[i]);
    Two products[SITES] = {};
    Places places[SITES];
    EACH_SITE places[i] = Places(shared.operands[subtile][0], Position(i));
    w.prepare();
    ROLLED while (w.turn < steps) {
      UNROLL for (int phase = PHASES - 1; phase >= 0; phase--) {
        if (w.turn > 0 || phase + 1 < PHASES) receive(subtile, products);
        hand_over(w, subtile, phase, products, places);
      }
      EACH_SITE {
        w.cells[i].save(w.cursor(i), w.sites[i]);
        tallies[i].add(w.cells[i]);
      }
      w.next();
    }
    if (steps > 0) receive(subtile, products);
    EACH_SITE {
      w.carries[i].h += w.sites[i].masked(products[i]);
      tallies[i].save(l, w.sites[i]);
    }
    w.finish();
  }
};

KERNEL __launch_bounds__(THREADS, 1) backward(const __grid_constant__ Layer l) {
  Shared& shared = *pinned(reinterpret_cast<Shared*>(shared_memory));
  clear(shared.operands);
  BackwardKernel kernel = {l, shared, {shared.exchange, l.scratch}};
  run_roles(kernel, l);
}
