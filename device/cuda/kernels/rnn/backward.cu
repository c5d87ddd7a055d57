// The persistent backward kernel. A block holds the same rows of the weights as
// going forward, transposed. In each phase its matrix warps multiply only the
// block's own gate gradients, and scatter that part of every unit's gradient to
// the unit's owner, whose cells add the parts in a fixed order. That moves half
// the bytes that broadcasting an LSTM's gate gradients would.

constexpr int PART_BYTES = UNITS * ROWS * sizeof(float), PARTS = BLOCKS * SPLIT;
typedef Exchange<MATRIX_THREADS, CELL_THREADS, PARTS * PART_BYTES, PARTS * PART_BYTES, false> Scatter;

struct Shared {
  Scatter::Memory exchange;
  alignas(128) char operands[STRANDS][2][OPERAND_BYTES];
  Queue<Backward::Input> queue;
  alignas(128) char spilled[FirstMatrix::SPILLED_BYTES + SecondMatrix::SPILLED_BYTES + 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

struct BackwardKernel {
  const Layer& l;
  Shared& shared;
  Scatter exchange;

  template <class M>
  INLINE void fill(M& matrix, int phase, char* memory) {
    const Factor m = factor(phase);
    const Element* weights = m.in(l.pass[blockIdx.z]);
    matrix.fill(memory, [&](int output, int k) {
      const int gate = k / UNITS, unit = blockIdx.x * UNITS + k % UNITS;
      if (gate >= m.gates || unit >= m.rows || output >= m.columns) return Piece({}, {});
      return Piece::across(weights + (gate * m.rows + unit) * m.columns + output, m.columns);
    });
  }

  template <class M>
  INLINE void multiply(const M& matrix) {
    EACH_STRAND {
      barrier_wait(barrier_of(LOCAL, strand), WORKERS);
      matrix.multiply(shared.operands[strand][exchange.round % 2], [&](bool wanted, u32 output, int row, Packet packet) {
        const bool owned = M::OUTPUTS == BLOCKS * UNITS || output < BLOCKS * UNITS;
        const int offset = (blockIdx.x * SPLIT + M::part()) * PART_BYTES + product_offset(row, output % UNITS / 2);
        exchange.put(wanted && owned, strand, owned ? output / UNITS : 0, offset, packet);
      });
      exchange.post(strand);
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
        if (PHASES == 2) multiply(second);
        multiply(gates);
      }
    }
  }

  // receive waits for the last round's parts and adds them up.
  INLINE void receive(int strand, Two* products) {
    const char* inbox = exchange.wait(strand, threadIdx.x == MATRIX_THREADS);
    EACH_SITE products[i] = gather<PARTS, PART_BYTES>(inbox + product_offset(Seat(i).row, Seat(i).pair));
  }

  INLINE void hand_over(char* operand, const Seat& seat, int gates, const Two* values) {
    UNROLL for (int g = 0; g < gates; g++) {
      Two v = values[g];
      v = {__uint_as_float(as_factor(__float_as_uint(v.x))), __uint_as_float(as_factor(__float_as_uint(v.y)))};
      if (seat.taken) store(reinterpret_cast<Element*>(operand + operand_offset(seat.row, g * UNITS + 2 * seat.pair)), v);
    }
  }

  // prepare does all that it can before the team's products arrive.
  static INLINE void prepare(Walk<Backward>& w, int strand, Backward* cells) {
    w.await();
    EACH_SITE {
      cells[i] = Backward(w.sites[strand][i], w.t, w.constants[i], w.input(strand, i));
      UNROLL for (int g = 0; g < GATES; g++) settle(cells[i].slope[g]);
      if (CELL == LSTM) settle(cells[i].to_cell);
    }
  }

  // retreat undoes a phase for a strand's cells. exchange.round is the one that
  // it awaits, and the operands are for the next.
  INLINE void retreat(Walk<Backward>& w, int strand, int phase, Backward* cells) {
    Two products[SITES] = {};
    if (w.turn > 0 || phase + 1 < PHASES) receive(strand, products);
    EACH_SITE {
      Two operand[4];
      cells[i].retreat(phase, products[i], w.sites[strand][i], w.constants[i], w.carries[strand][i], operand);
      hand_over(shared.operands[strand][(exchange.round + 1) % 2], Seat(i), factor(phase).gates, operand);
    }
    barrier_arrive(barrier_of(LOCAL, strand), WORKERS);
  }

  INLINE void run_cells(int first_row, int steps) {
    Walk<Backward> w(l, shared.queue, first_row, steps, !reads_backwards(blockIdx.z));
    Tally tallies[SITES] = {};  // of all strands together
    exchange.round--;
    _Pragma("unroll 1") for (; w.turn < steps; w.next()) {
      Backward cells[STRANDS][SITES];
      UNROLL for (int phase = PHASES - 1; phase >= 0; phase--) {
        EACH_STRAND {
          if (phase + 1 == PHASES) prepare(w, strand, cells[strand]);
          retreat(w, strand, phase, cells[strand]);
          if (phase > 0) continue;
          EACH_SITE {
            cells[strand][i].save(w.cursor(strand, i), w.sites[strand][i]);
            tallies[i].add(cells[strand][i]);
          }
          w.fetch(strand, DEPTH);
        }
        exchange.round++;
      }
    }
    EACH_STRAND {
      Two products[SITES] = {};
      if (steps > 0) receive(strand, products);
      EACH_SITE {
        w.carries[strand][i].h += w.sites[strand][i].masked(products[i]);
        (strand == 0 ? tallies[i] : Tally{}).save(l, w.sites[strand][i]);
      }
    }
    exchange.round++;
    w.finish();
  }
};

KERNEL __launch_bounds__(THREADS, 1) backward(const __grid_constant__ Layer l) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  clear(shared.operands);
  BackwardKernel kernel = {l, *pinned(&shared), Scatter(shared.exchange, l.scratch)};
  run_roles(kernel, l);
}
