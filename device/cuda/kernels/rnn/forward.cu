// The persistent forward kernel. A block holds the weights' rows for its own
// units. In each phase its cell warps broadcast their slice of h to the team, and
// its matrix warps multiply the whole of h and hand the gates back.

constexpr int PART_BYTES = larger(FirstMatrix::OUTPUTS, SecondMatrix::OUTPUTS) * ROWS * sizeof(float);

struct Shared {
  EXCHANGE::Memory exchange;
  alignas(128) char products[SUBTILES][SPLIT][PART_BYTES];
  Queue<Forward> queues[SUBTILES];
  alignas(128) char spilled[FirstMatrix::SPILLED_BYTES + SecondMatrix::SPILLED_BYTES + 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

// Route is how a site's result leaves the block. Where the exchange wants that,
// a warp's results make up some 16-byte packets; each lane gathers one, and
// sends it to some of the blocks.
struct Route {
  static constexpr int SHARERS = PACKET / 2, PACKETS = 32 / SHARERS;
  int first_lane, offset, first_block;

  Route() = default;
  INLINE explicit Route(int i) {
    const u32 lane = threadIdx.x % 32, packet = lane % PACKETS;
    first_lane = EXCHANGE::ADDRESSED ? packet / TWINS * TWINS * SHARERS + packet % TWINS : lane;
    const Position position(i, cell_thread() - lane + first_lane);
    offset = pinned(operand_offset(position.row, position.unit()));
    first_block = pinned(!position.valid ? BLOCKS : EXCHANGE::ADDRESSED ? int(lane / PACKETS) : 0);
  }

  template <class Exchange>
  INLINE void send(bool wanted, const Exchange& exchange, int subtile, Two value) const {
    const Operand mine(value);
    if constexpr (Exchange::ADDRESSED) {
      u32 packet[4];
      UNROLL for (int i = 0; i < 4; i++) packet[i] = __shfl_sync(~0u, mine.words[i % Operand::WORDS], first_lane + i / Operand::WORDS * TWINS);
      if (!wanted) return;
      UNROLL for (int more = 0; more < BLOCKS; more += SHARERS) {
        const bool real = (ALL_POSITIONS_VALID && more + SHARERS <= BLOCKS) || first_block + more < BLOCKS;
        exchange.put(real, subtile, real ? first_block + more : 0, offset, uint4{packet[0], packet[1], packet[2], packet[3]});
      }
    } else {
      exchange.put(wanted && (ALL_POSITIONS_VALID || first_block == 0), subtile, 0, offset, mine.whole());
    }
  }
};

struct ForwardKernel {
  const Layer& l;
  Shared& shared;
  EXCHANGE exchange;

  template <class M>
  INLINE void fill(M& matrix, int phase, char* memory) {
    const Factor m = factor(phase);
    const Element* weights = m.in(l.pass[blockIdx.z]);
    matrix.fill(memory, [&](u32 output, u32 k) {
      const int gate = output / UNITS, unit = blockIdx.x * UNITS + output % UNITS;
      if (gate >= m.gates || unit >= m.rows || k >= m.columns) return Piece({}, {});
      return Piece::along(weights + (gate * m.rows + unit) * m.columns + k, m.columns);
    });
  }

  template <class M>
  INLINE void multiply(const M& matrix) {
    EACH_SUBTILE {
      char* part = shared.products[subtile][M::part()];
      matrix.multiply(exchange.wait(subtile), [&](bool wanted, u32 output, int row, Packet packet) {
        store_shared(wanted, part + product_offset(row, output / 2), packet);
      });
      signal(LOCAL, subtile);
    }
    exchange.round++;
  }

  INLINE void multiply(const FirstMatrix& gates, const SecondMatrix& second) {
    multiply(gates);
    if (PHASES == 2) multiply(second);
  }

  // advance runs a phase's cells once their products are there.
  INLINE void advance(Walk<Forward>& w, int subtile, int phase, Two* operands) {
    await(LOCAL, subtile);
    EACH_SITE {
      const Position position(i);
      Two product[4];
      UNROLL for (int g = 0; g < factor(phase).gates; g++) {
        product[g] = gather<SPLIT, PART_BYTES>(shared.products[subtile][0] + product_offset(position.row, g * PAIRS + position.pair));
      }
      operands[i] = w.cells[i].advance(phase, product, w.sites[i], w.t, w.constants[i], w.carries[i]);
    }
  }

  INLINE void run_cells(int subtile, int first_row, int steps) {
    Walk<Forward> w(l, shared.queues[subtile], first_row, steps, reads_backwards(blockIdx.z));
    Route routes[SITES];
    EACH_SITE {
      routes[i] = Route(i);
      routes[i].send(steps > 0, exchange, subtile, w.sites[i].masked(w.carries[i].h));
    }
    if (steps > 0) exchange.post(subtile), exchange.relay(subtile);
    w.prepare();
    ROLLED while (w.turn < steps) {
      UNROLL for (int phase = 0; phase < PHASES; phase++) {
        const bool more = phase + 1 < PHASES || w.turn + 1 < steps;
        Two operands[SITES];
        exchange.round++;
        advance(w, subtile, phase, operands);
        EACH_SITE routes[i].send(more, exchange, subtile, operands[i]);
        if (more) exchange.post(subtile);
        if (phase + 1 == PHASES) {
          EACH_SITE w.cells[i].save(w.cursor(i), w.sites[i], w.t, w.carries[i]);
          w.next();
        }
        if (more) exchange.relay(subtile);
      }
    }
    w.finish();
  }
};

KERNEL __launch_bounds__(THREADS, 1) forward(const __grid_constant__ Layer l) {
  Shared& shared = *pinned(reinterpret_cast<Shared*>(shared_memory));
  clear(shared.exchange.inboxes);
  ForwardKernel kernel = {l, shared, {shared.exchange, l.scratch}};
  run_roles(kernel, l);
}
