// The persistent forward kernel. A block holds the weights' rows for its own
// units. In each phase its cells broadcast their slice of h to the team, and
// its matrix warps multiply the whole of h and hand the gates back.

constexpr int PART_BYTES = larger(FirstMatrix::OUTPUTS, SecondMatrix::OUTPUTS) * ROWS * sizeof(float);
typedef Exchange<CELL_THREADS, MATRIX_THREADS, BLOCKS * UNITS * ROWS * sizeof(Element), OPERAND_BYTES, true> Broadcast;

struct Shared {
  Broadcast::Memory exchange;
  alignas(128) char products[STRANDS][SPLIT][PART_BYTES];
  Queue<Forward::Input> queue;
  alignas(128) char spilled[FirstMatrix::SPILLED_BYTES + SecondMatrix::SPILLED_BYTES + 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

struct ForwardKernel {
  const Layer& l;
  Shared& shared;
  Broadcast exchange;

  template <class M>
  INLINE void fill(M& matrix, int phase, char* memory) {
    const Factor m = factor(phase);
    const Element* weights = m.in(l.pass[blockIdx.z]);
    matrix.fill(memory, [&](int output, int k) {
      const int gate = output / UNITS, unit = blockIdx.x * UNITS + output % UNITS;
      if (gate >= m.gates || unit >= m.rows || k >= m.columns) return Piece({}, {});
      return Piece::along(weights + (gate * m.rows + unit) * m.columns + k, m.columns);
    });
  }

  template <class M>
  INLINE void multiply(const M& matrix) {
    EACH_STRAND {
      char* part = shared.products[strand][M::part()];
      matrix.multiply(exchange.wait(strand, threadIdx.x == 0), [&](bool wanted, u32 output, int row, Packet packet) {
        store_shared(wanted, part + product_offset(row, output / 2), packet);
      });
      barrier_arrive(barrier_of(LOCAL, strand), WORKERS);
    }
    exchange.round++;
  }

  INLINE void multiply() {
    FirstMatrix gates;
    SecondMatrix second;
    fill(gates, 0, shared.spilled);
    if (PHASES == 2) fill(second, 1, shared.spilled + FirstMatrix::SPILLED_BYTES);
    EACH_TILE {
      _Pragma("unroll 1") for (int steps = longest(l, first); steps > 0; steps--) {
        multiply(gates);
        if (PHASES == 2) multiply(second);
      }
    }
  }

  // broadcast gathers 16 bytes of a row from the lanes that have them, which
  // then divide the team's blocks among themselves.
  INLINE void broadcast(bool wanted, int strand, const Seat& seat, Two value) {
    constexpr int SHARERS = PACKET / 2, COPIES = TEAM == CLUSTER ? BLOCKS : 1;
    const Pair mine = pack(value);
    const u32* words = reinterpret_cast<const u32*>(&mine);
    const int rank = seat.pair % SHARERS, first_lane = threadIdx.x % 32 - rank * TWINS;
    u32 packet[4];
    UNROLL for (int i = 0; i < 4; i++) packet[i] = __shfl_sync(~0u, as_factor(words[i % (4 / SHARERS)]), first_lane + i * SHARERS / 4 * TWINS);
    const int offset = operand_offset(seat.row, seat.unit() - 2 * rank);
    UNROLL for (int first = 0; first < COPIES; first += SHARERS) {
      const bool mine_to_send = seat.taken && (first + SHARERS <= COPIES || first + rank < COPIES);
      exchange.put(wanted && mine_to_send, strand, COPIES > 1 ? first + rank : 0, offset, uint4{packet[0], packet[1], packet[2], packet[3]});
    }
  }

  // advance runs a phase for a strand's cells, and passes the result on if the
  // team has more to do.
  INLINE void advance(Walk<Forward>& w, int strand, int phase, Forward* cells) {
    const bool more = phase + 1 < PHASES || w.turn + 1 < w.steps;
    barrier_wait(barrier_of(LOCAL, strand), WORKERS);
    Two operands[SITES];
    EACH_SITE {
      const Seat seat(i);
      Two product[4];
      UNROLL for (int g = 0; g < factor(phase).gates; g++) {
        product[g] = gather<SPLIT, PART_BYTES>(shared.products[strand][0] + product_offset(seat.row, g * PAIRS + seat.pair));
      }
      operands[i] = cells[i].advance(phase, product, w.sites[strand][i], w.t, w.constants[i], w.carries[strand][i]);
    }
    EACH_SITE broadcast(more, strand, Seat(i), operands[i]);
    if (more) exchange.post(strand);
  }

  INLINE void run_cells(int first_row, int steps) {
    Walk<Forward> w(l, shared.queue, first_row, steps, reads_backwards(blockIdx.z));
    if (steps > 0) EACH_STRAND {
      EACH_SITE broadcast(true, strand, Seat(i), w.sites[strand][i].masked(w.carries[strand][i].h));
      exchange.post(strand);
    }
    _Pragma("unroll 1") for (; w.turn < steps; w.next()) {
      Forward cells[STRANDS][SITES];
      UNROLL for (int phase = 0; phase < PHASES; phase++) {
        exchange.round++;
        EACH_STRAND {
          if (phase == 0) {
            w.await();
            EACH_SITE cells[strand][i] = Forward(w.sites[strand][i], w.constants[i], w.carries[strand][i], w.input(strand, i));
          }
          advance(w, strand, phase, cells[strand]);
          if (phase + 1 < PHASES) continue;
          EACH_SITE cells[strand][i].save(w.cursor(strand, i), w.sites[strand][i], w.t, w.carries[strand][i]);
          w.fetch(strand, DEPTH);
        }
      }
    }
    w.finish();
  }
};

KERNEL __launch_bounds__(THREADS, 1) forward(const __grid_constant__ Layer l) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  clear(shared.exchange.inbox);
  ForwardKernel kernel = {l, *pinned(&shared), Broadcast(shared.exchange, l.scratch)};
  run_roles(kernel, l);
}
