// The persistent kernel that gathers, which suits products with more outputs than inputs,
// as going forward. A block holds the weights that make its own units' results. In each
// phase its cell warps broadcast their slice of the operand to the team, and its matrix
// warps multiply the whole operand and hand the results back.

constexpr int PART_BYTES = larger(larger(FirstMatrix::OUTPUTS, SecondMatrix::OUTPUTS), ThirdMatrix::OUTPUTS) * ROWS * sizeof(float);

struct Shared {
  EXCHANGE::Memory exchange;
  alignas(128) char products[SUBTILES][SPLIT][PART_BYTES];
  Queue queues[SUBTILES];
  alignas(128) char spilled[SPILLED_BYTES + 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

// Route is how a site's operand leaves the block. Where the exchange wants that,
// a warp's operands make up some 16-byte packets; each lane gathers one, and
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
  INLINE void send(bool wanted, const Exchange& exchange, int subtile, int segment, Two value) const {
    const Operand mine(value);
    const int at = offset + segment * SEGMENT * ROWS * sizeof(Element);
    if constexpr (Exchange::ADDRESSED) {
      u32 packet[4];
      UNROLL for (int i = 0; i < 4; i++)
        packet[i] = __shfl_sync(~0u, mine.words[i % Operand::WORDS], first_lane + i / Operand::WORDS * TWINS);
      if (!wanted) return;
      UNROLL for (int more = 0; more < BLOCKS; more += SHARERS) {
        const bool real = (ALL_POSITIONS_VALID && more + SHARERS <= BLOCKS) || first_block + more < BLOCKS;
        exchange.put(real, subtile, real ? first_block + more : 0, at, uint4{packet[0], packet[1], packet[2], packet[3]});
      }
    } else {
      exchange.put(wanted && (ALL_POSITIONS_VALID || first_block == 0), subtile, 0, at, mine.whole());
    }
  }
};

// Links joins a subtile's cell warps to the products.
struct Links {
  Shared& shared;
  EXCHANGE& exchange;
  int subtile;
  Route routes[SITES];

  INLINE Links(Shared& shared, EXCHANGE& exchange, int subtile) : shared(shared), exchange(exchange), subtile(subtile) {
    EACH_SITE routes[i] = Route(i);
  }

  INLINE void send(int phase, bool wanted, const Two (*operands)[MOST_SEGMENTS]) {
    EACH_SITE EACH_SEGMENT(factor(phase).operands) routes[i].send(wanted, exchange, subtile, g, operands[i][g]);
    if (wanted) exchange.post(phase, subtile);
  }

  INLINE void relay(int phase) { exchange.relay(phase, subtile); }

  INLINE void receive(int phase, Two (*results)[MOST_SEGMENTS]) {
    exchange.round++;
    await(LOCAL, subtile);
    EACH_SITE EACH_SEGMENT(factor(phase).results) {
      const Position position(i);
      results[i][g] =
          sum_of_parts<SPLIT>(shared.products[subtile][0] + product_offset(position.row, g * PAIRS + position.pair), PART_BYTES);
    }
  }
};

struct Gatherer {
  const Sweep& l;
  Shared& shared;
  EXCHANGE exchange;

  INLINE Links links(int subtile) { return Links(shared, exchange, subtile); }

  static INLINE Piece piece(const Element* weights, int phase, u32 output, u32 k) {
    const u32 segment = factor(phase).operands == 1 ? 0 : k / SEGMENT;
    return piece_of(weights, phase, segment, k - segment * SEGMENT, output / UNITS, blockIdx.x * UNITS + output % UNITS);
  }

  template <class M>
  INLINE void multiply(const M& matrix, int phase) {
    EACH_SUBTILE {
      char* part = shared.products[subtile][M::part()];
      matrix.multiply(exchange.wait(phase, subtile), [&](bool wanted, u32 output, int row, Packet packet) {
        store_shared(wanted, part + product_offset(row, output / 2), packet);
      });
      signal(LOCAL, subtile);
    }
    exchange.round++;
  }
};

KERNEL __launch_bounds__(THREADS, 1) sweep(const GRID_CONSTANT Sweep l) {
  Shared& shared = *pinned(reinterpret_cast<Shared*>(shared_memory));
  clear(shared.exchange.inboxes);
  Gatherer kernel = {l, shared, {shared.exchange, l.scratch}};
  run_roles(kernel, l);
}
