// The convolutions of a sweep whose rows are the pixels of an image, and whose groups are the
// images. The BLOCKS blocks of a cluster each take a band of BAND lines, with all the weights.
//
// The host defines the image as EXTENT0 lines of EXTENT1 × EXTENT2 pixels, and how far a window
// reaches on each axis as REACH0 to REACH2. A block keeps a convolution's operand with that
// margin around its band. Its neighbours fill their part of it, and the rest stays zero.

constexpr int LINE = EXTENT1 * EXTENT2, PIXELS = BAND * LINE, OCTETS = ceil_div(PIXELS, ROWS);
constexpr int CELLS1 = EXTENT2 + 2 * REACH2, CELLS0 = (EXTENT1 + 2 * REACH1) * CELLS1;  // from one cell to the next on an axis
constexpr int EDGE = REACH0 * LINE;  // the pixels that a neighbour needs
constexpr bool EXCHANGES = BLOCKS > 1 && REACH0 > 0;

// A block is at most one convolution ahead of its neighbour, so a lone one needs two operands.
constexpr int COPIES = PHASES == 1 && EXCHANGES ? 2 : 1;

// cell_of returns where a pixel of the band lies among those of the band and its margin.
INLINE int cell_of(u32 pixel) {
  return (pixel / LINE + REACH0) * CELLS0 + (pixel / EXTENT2 % EXTENT1 + REACH1) * CELLS1 + pixel % EXTENT2 + REACH2;
}

// Axis says that a window has so many taps, from one pixel on and so far apart.
template <int TAPS, int FIRST, int APART>
struct Axis {
  static constexpr int COUNT = TAPS;
  static INLINE int offset(u32 tap) { return FIRST + int(tap % TAPS) * APART; }
};

template <class A, class B, class C>
struct Window {
  static constexpr int TAPS = A::COUNT * B::COUNT * C::COUNT;
  static INLINE int offset(u32 tap) {
    return A::offset(tap / (B::COUNT * C::COUNT)) * CELLS0 + B::offset(tap / C::COUNT) * CELLS1 + C::offset(tap);
  }
};

// Convolution is a product for each pixel, whose inputs are the packets of one tap after another.
// The warps form SHARES sets, each of which has all the weights and takes its own octets of pixels.
template <int PHASE, class M, class W, int INPUTS, int OUTPUTS, int SHARES>
struct Convolution {
  static constexpr int PACKETS = ceil_div(INPUTS, PACKET), CHUNKS = M::OPERAND_BYTES / (M::PARTS * ROWS * 64);
  static constexpr int TILES = M::PIECES / CHUNKS, WIDTH = M::OUTPUTS / SHARES;
  // The pitches spare the accesses bank conflicts.
  static constexpr int CELL_BYTES = ceil_div(PACKETS + 4, 8) * 128 - 64, RESULT_PITCH = ceil_div(OUTPUTS, 16) * 16 + 4;
  static constexpr int PART_FLOATS = OCTETS * ROWS * RESULT_PITCH, RESULT_FLOATS = M::PARTS * PART_FLOATS;
  static constexpr int OWN_OCTETS = ceil_div(OCTETS, SHARES), MOST_AT_ONCE = TENSOR_CORES ? larger(TILES_AT_ONCE / M::GROUP, 1) : 1;
  static constexpr int AT_ONCE = ceil_div(OWN_OCTETS, ceil_div(OWN_OCTETS, MOST_AT_ONCE));
  static constexpr int MARGIN_PACKETS = EDGE * PACKETS;

  struct alignas(128) Memory {
    char operands[COPIES][(BAND + 2 * REACH0) * CELLS0 * CELL_BYTES];
    alignas(16) char spilled[M::SPILLED_BYTES + 16];
    u64 meters[2];
  };

  Memory& memory;
  float* const results;
  M matrix;

  INLINE Convolution(Memory& memory, float* results, const Sweep& l) : memory(memory), results(results) {
    constexpr Factor m = factor(PHASE);
    constexpr int TAP_STRIDE = m.input_stride == 1 ? INPUTS : OUTPUTS;
    const Element* weights = m.in(l, 0);
    matrix.fill(memory.spilled, [&](u32 output, u32 k) {
      const u32 tap = k / (PACKETS * PACKET), input = k % (PACKETS * PACKET);
      output %= WIDTH;
      if (tap >= W::TAPS || output >= OUTPUTS) return Piece({}, {});
      const Element* first = weights + (tap * TAP_STRIDE + input * m.input_stride + output * m.output_stride);
      if (m.aligned) return Piece::whole(first, m.input_stride, m.output_stride);
      return Piece::of([&](int o, int i) { return input + i < INPUTS ? first[i * m.input_stride + o * m.output_stride] : Element{}; });
    });
    for (int i = threadIdx.x; i < sizeof(memory.operands) / 16; i += THREADS) reinterpret_cast<uint4*>(memory.operands)[i] = {};
#if BLOCKS > 1
    if (threadIdx.x < COPIES) meter_create(meter(threadIdx.x));
#endif
  }

  INLINE u32 meter(int turn) const { return shared_address(&memory.meters[u32(turn) % COPIES]); }

  INLINE void put(int turn, const Site& s, int pixel, const Two* numbers) const {
    char* cell = memory.operands[u32(turn) % COPIES] + cell_of(pixel) * CELL_BYTES;
    EACH_SEGMENT(factor(PHASE).operands) {
      const Segment at = operand_segment(PHASE, g);
      store_shared(s.has(at.width), cell + (at.offset + s.unit) * sizeof(Element), Operand(numbers[g]).whole());
    }
  }

  // send follows the puts, and gives the neighbours the band's first and last lines.
  INLINE void send(int turn) const {
    __syncthreads();
#if BLOCKS > 1
    UNROLL for (int base = 0; base < 2 * MARGIN_PACKETS; base += THREADS) {
      const u32 i = base + threadIdx.x, packet = i % larger(MARGIN_PACKETS, 1);
      const int way = i < MARGIN_PACKETS ? -1 : 1, block = blockIdx.x + way;
      const bool wanted = i < 2 * MARGIN_PACKETS && u32(block) < BLOCKS;
      const int pixel = packet / PACKETS + (way > 0 ? PIXELS - EDGE : 0);
      const char* from = memory.operands[u32(turn) % COPIES] + cell_of(pixel) * CELL_BYTES + packet % PACKETS * 16;
      const u32 to = shared_address(from) - way * BAND * CELLS0 * CELL_BYTES;
      const int receiver = wanted ? block : blockIdx.x;
      store_metered(wanted, in_block(to, receiver), load_shared(from), in_block(meter(turn), receiver));
    }
#endif
  }

  INLINE void await_margins(int turn) const {
#if BLOCKS > 1
    if constexpr (EXCHANGES) {
      const int neighbours = (blockIdx.x > 0) + (blockIdx.x < BLOCKS - 1);
      if (threadIdx.x == 0) meter_expect(meter(turn), neighbours * MARGIN_PACKETS * 16);
      meter_wait(meter(turn), u32(turn) / COPIES % 2);
    }
#endif
  }

  // inputs returns the lane's packet of a chunk for an octet. One past the last tap is zeros.
  INLINE typename M::Inputs inputs(const char* operand, int octet, int chunk) const {
    const u32 packet = (M::part() * CHUNKS + chunk) * 4 + threadIdx.x % 4;
    const bool exists = ((M::PARTS - 1) * CHUNKS + chunk + 1) * 4 <= W::TAPS * PACKETS || packet < W::TAPS * PACKETS;
    const char* first = operand + W::offset(packet / PACKETS) * CELL_BYTES + packet % PACKETS * 16;
    const auto of = [&](int row) {
      const int pixel = min(octet * ROWS + row, PIXELS - 1);
      return exists ? *reinterpret_cast<const uint4*>(first + cell_of(pixel) * CELL_BYTES) : uint4{};
    };
    typename M::Inputs in;
    if constexpr (TENSOR_CORES) {
      in.v = of(threadIdx.x % 32 / 4);
    } else {
      UNROLL for (int row = 0; row < ROWS; row++) in.rows[row] = of(row);
    }
    return in;
  }

  INLINE void multiply(int turn) const {
    await_margins(turn);
    const int own = threadIdx.x / (THREADS / SHARES) * OWN_OCTETS;
    ROLLED for (int done = 0; done < OWN_OCTETS; done += AT_ONCE) UNROLL for (int tile = 0; tile < TILES; tile += M::GROUP) {
      multiply(memory.operands[u32(turn) % COPIES], own + done, min(OWN_OCTETS - done, OCTETS - own - done), tile);
    }
    __syncthreads();
  }

  // This multiply does a group of tiles for some octets, of which so many are the warp's.
  INLINE void multiply(const char* operand, int octet, int octets, int tile) const {
    typename M::Group sums[AT_ONCE];
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      typename M::Inputs in[AT_ONCE];
      UNROLL for (int n = 0; n < AT_ONCE; n++) in[n] = inputs(operand, octet + n, chunk);
      UNROLL for (int i = 0; i < M::GROUP; i++) if (tile + i < TILES) {
        const Piece piece = matrix.piece(chunk * TILES + tile + i);
        UNROLL for (int n = 0; n < AT_ONCE; n++) sums[n].add(i, piece, in[n]);
      }
    }
    UNROLL for (int n = 0; n < AT_ONCE; n++) UNROLL for (int i = 0; i < M::GROUP; i++) if (tile + i < TILES) {
      const int output = u32(M::output(tile + i)) % WIDTH;
      const bool wanted = n < octets && output < OUTPUTS;
      const Packet p = packet_of(sums[n].total(i));
      float* to = results + M::part() * PART_FLOATS + ((octet + n) * ROWS + threadIdx.x % 4 * 2) * RESULT_PITCH + output;
      store_shared(wanted, to, uint2{p.x, p.y});
      store_shared(wanted, to + RESULT_PITCH, uint2{p.z, p.w});
    }
  }

  INLINE void get(const Site& s, int pixel, Two* numbers) const {
    EACH_SEGMENT(factor(PHASE).results) {
      const Segment at = result_segment(PHASE, g);
      const float* first = results + pixel * RESULT_PITCH + at.offset + (s.fits(at.width) ? s.unit : 0);
      numbers[g] = sum_of_parts<M::PARTS>(reinterpret_cast<const char*>(first), PART_FLOATS * sizeof(float));
    }
  }
};
