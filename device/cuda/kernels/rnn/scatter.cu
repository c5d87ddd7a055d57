// The persistent kernel that scatters, which suits products with more inputs than outputs,
// as going backward. A block holds the weights of its own units' operands. In each phase its
// matrix warps multiply only those, and send that part of every unit's result to the unit's
// owner, whose cell warps add the parts in a fixed order. That moves half the bytes that
// broadcasting an LSTM's gate gradients would.

struct Shared {
  EXCHANGE::Memory exchange;
  alignas(128) char operands[SUBTILES][2][OPERAND_BYTES];
  Queue queues[SUBTILES];
  alignas(128) char spilled[SPILLED_BYTES + 1];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

constexpr __device__ int part_bytes(int phase) { return share(phase) / SPLIT; }

// Places is where a site's operands go. If a block's units are whole chunks,
// all lie at fixed distances from the first.
struct Places {
  static constexpr int COUNT = UNITS % CHUNK == 0 ? 1 : MOST_OPERANDS;
  char* at[COUNT];

  Places() = default;
  INLINE Places(char* operand, const Position& position) {
    UNROLL for (int g = 0; g < COUNT; g++) at[g] = pinned(operand + operand_offset(position.row, g * UNITS + 2 * position.pair));
  }

  INLINE char* of(int segment) const { return at[segment % COUNT] + segment / COUNT * UNITS * ROWS * sizeof(Element); }
};

// Links joins a subtile's cell warps to the products.
struct Links {
  EXCHANGE& exchange;
  int subtile;
  Places places[SITES];

  INLINE Links(Shared& shared, EXCHANGE& exchange, int subtile) : exchange(exchange), subtile(subtile) {
    EACH_SITE places[i] = Places(shared.operands[subtile][0], Position(i));
  }

  INLINE void send(int phase, bool wanted, const Two (*operands)[MOST_SEGMENTS]) {
    EACH_SITE EACH_SEGMENT(factor(phase).operands) {
      store_shared(wanted && Position(i).valid, places[i].of(g) + exchange.round % 2 * OPERAND_BYTES, Operand(operands[i][g]).whole());
    }
    if (wanted) signal(LOCAL, subtile);
  }

  INLINE void relay(int) {}

  INLINE void receive(int phase, Two (*results)[MOST_SEGMENTS]) {
    const char* inbox = exchange.wait(phase, subtile);
    EACH_SITE EACH_SEGMENT(factor(phase).results) {
      const Position position(i);
      results[i][g] = sum_of_parts<BLOCKS * SPLIT>(inbox + product_offset(position.row, g * PAIRS + position.pair), part_bytes(phase));
    }
    exchange.round++;
  }
};

struct Scatterer {
  const Sweep& l;
  Shared& shared;
  EXCHANGE exchange;

  INLINE Links links(int subtile) { return Links(shared, exchange, subtile); }

  static INLINE Piece piece(const Element* weights, int phase, u32 output, u32 k) {
    const u32 segment = factor(phase).results == 1 ? 0 : output / PADDED_SPAN;
    return piece_of(weights, phase, k / UNITS, blockIdx.x * UNITS + k % UNITS, segment, output - segment * PADDED_SPAN);
  }

  template <class M>
  INLINE void multiply(const M& matrix, int phase) {
    const int results = factor(phase).results;
    ROLLED for (int subtile = 0; subtile < SUBTILES; subtile++) {
      await(LOCAL, subtile);
      matrix.multiply(shared.operands[subtile][exchange.round % 2], [&](bool wanted, u32 output, int row, Packet packet) {
        const bool owned = M::OUTPUTS == results * PADDED_SPAN || output < results * PADDED_SPAN;
        const u32 segment = results == 1 ? 0 : output / PADDED_SPAN, unit = results == 1 ? output : output % PADDED_SPAN;
        const int offset = (blockIdx.x * SPLIT + M::part()) * part_bytes(phase) + product_offset(row, segment * PAIRS + unit % UNITS / 2);
        exchange.put(wanted && owned, subtile, owned ? unit / UNITS : 0, offset, packet);
      });
      exchange.post(phase, subtile);
    }
    exchange.round++;
  }
};

KERNEL __launch_bounds__(THREADS, 1) sweep(const GRID_CONSTANT Sweep l) {
  Shared& shared = *pinned(reinterpret_cast<Shared*>(shared_memory));
  clear(shared.operands);
  Scatterer kernel = {l, shared, {shared.exchange, l.scratch}};
  run_roles(kernel, l);
}
