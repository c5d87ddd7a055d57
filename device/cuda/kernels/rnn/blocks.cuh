// What the kernels that give each row a block are written in. A row's vectors lie in its
// block's shared memory, so a step may do anything with them.
//
// The BLOCKS blocks of a cluster share the weights. For a product each sends its row's vector
// to the others, multiplies all their vectors by its own part of the weights, and sends each
// row its part of the result.

#define EACH(i, count)                                     \
  UNROLL for (int base = 0; base < count; base += THREADS) \
    if (const int i = base + threadIdx.x; count % THREADS == 0 || i < count)
#define EACH_OF_MANY(i, count) _Pragma("unroll 4") for (int i = threadIdx.x; i < count; i += THREADS)

constexpr int WARPS = THREADS / 32;

template <class Fold, int COUNT, class T>
INLINE T fold_all(const T* values) {
  if constexpr (COUNT == 1) {
    return *values;
  } else {
    return Fold::of(fold_all<Fold, COUNT / 2>(values), fold_all<Fold, COUNT / 2>(values + COUNT / 2));
  }
}

#if PRODUCTS
INLINE int own_block() { return blockIdx.x % BLOCKS; }

// Product is a block's part in one product. The cluster cuts the weights' inputs into SLICES,
// and their outputs among the blocks that have the same slice.
template <class M, int SLICES, int WIDTH>
struct Product {
  static constexpr int SLICE = M::OPERAND_BYTES / ROWS / sizeof(Element);
  static constexpr int PASSES = BLOCKS / ROWS, PARTS = SLICES * M::PARTS, OUTPUTS = BLOCKS / SLICES * M::OUTPUTS;
  // Of the outputs past the product's WIDTH only a block's first pair is sent, to tell that it has read its operands.
  static constexpr int SENT = 2 * (ceil_div(WIDTH, 2) + BLOCKS / SLICES - ceil_div(WIDTH, M::OUTPUTS));

  struct Memory {
    alignas(128) char operands[PASSES][M::OPERAND_BYTES];
    alignas(128) float results[PARTS][OUTPUTS];
    alignas(128) char spilled[M::SPILLED_BYTES + 1];
    u64 operands_meter, results_meter;
  };

  Memory& memory;
  M matrix;

  // The constructor calls piece(output, input) for each of the lane's pieces.
  template <class Read>
  INLINE Product(Memory& memory, Read piece) : memory(memory) {
    matrix.fill(memory.spilled, [&](int output, int k) {
      return piece(own_block() / SLICES * M::OUTPUTS + output, own_block() % SLICES * SLICE + k);
    });
#if BLOCKS > 1
    if (threadIdx.x == 0) {
      meter_create(shared_address(&memory.operands_meter));
      meter_create(shared_address(&memory.results_meter));
    }
#endif
  }

  template <class Data>
  static INLINE void put(bool wanted, int block, void* to, Data data, u64& meter) {
#if BLOCKS > 1
    store_metered(wanted, in_block(shared_address(to), block), data, in_block(shared_address(&meter), block));
#else
    store_shared(wanted, to, data);
#endif
  }

  static INLINE void wait(u64& meter, int bytes, int turn) {
#if BLOCKS > 1
    if (threadIdx.x == 0) meter_expect(shared_address(&meter), bytes);
    meter_wait(shared_address(&meter), turn % 2);
#endif
    // A race checker does not see that a block's own stores hold up its meter.
    if (BLOCKS == 1 || TRACEABLE) __syncthreads();
  }

  // send begins to multiply the vector whose elements input(k) returns. No block can begin the
  // next turn's before all have ended this one's, so one buffer is enough.
  template <class Input>
  INLINE void send(Input input) {
    constexpr int PACKETS = SLICE / PACKET;
    EACH(i, BLOCKS * PACKETS) {
      const int block = i / PACKETS, k = i % PACKETS * PACKET;
      Pack<Element, PACKET> packet;
      UNROLL for (int j = 0; j < PACKET; j++) packet.at[j] = narrow<Element>(input(block % SLICES * SLICE + k + j));
      const uint4 words = from_bits<uint4>(packet);
      put(true, block, memory.operands[own_block() / ROWS] + operand_offset(own_block() % ROWS, k),
          uint4{as_factor(words.x), as_factor(words.y), as_factor(words.z), as_factor(words.w)}, memory.operands_meter);
    }
  }

  INLINE void multiply(int turn) {
    wait(memory.operands_meter, sizeof(memory.operands), turn);
    const int first = own_block() / SLICES * M::OUTPUTS;
    float* part = memory.results[own_block() % SLICES * M::PARTS + M::part()] + first;
    UNROLL for (int pass = 0; pass < PASSES; pass++) {
      matrix.multiply(memory.operands[pass], [&](bool wanted, int output, int row, Packet packet) {
        wanted = wanted && (SENT == OUTPUTS || first + output < WIDTH || output == 0);
        const int block = wanted ? pass * ROWS + row : 0;
        put(wanted, block, part + output, uint2{packet.x, packet.y}, memory.results_meter);
#if ROWS > 1
        put(wanted, block + 1, part + output, uint2{packet.z, packet.w}, memory.results_meter);
#endif
      });
    }
  }

  INLINE void receive(int turn) { wait(memory.results_meter, PARTS * SENT * sizeof(float), turn); }

  INLINE float operator[](int i) const {
    return sum_of_parts<PARTS, float>(reinterpret_cast<const char*>(memory.results[0] + i), sizeof(memory.results[0]));
  }
};

// weights_piece reads a piece of some matrices that lie along a diagonal.
template <int MATRICES, int INPUTS, int OUTPUTS, bool TRANSPOSED, bool ALIGNED>
INLINE Piece weights_piece(const Element* weights, int output, int input) {
  constexpr int INPUT_STRIDE = TRANSPOSED ? 1 : OUTPUTS, OUTPUT_STRIDE = TRANSPOSED ? INPUTS : 1;
  const auto exists = [](int output, int input) { return output < MATRICES * OUTPUTS && output / OUTPUTS == input / INPUTS; };
  const auto place = [&](int output, int input) {
    return weights + output / OUTPUTS * INPUTS * OUTPUTS + input % INPUTS * INPUT_STRIDE + output % OUTPUTS * OUTPUT_STRIDE;
  };
  if constexpr (ALIGNED) {
    return exists(output, input) ? Piece::whole(place(output, input), INPUT_STRIDE, OUTPUT_STRIDE) : Piece({}, {});
  } else {
    return Piece::of([&](int o, int k) { return exists(output + o, input + k) ? *place(output + o, input + k) : Element{}; });
  }
}
#endif

// meet waits for all the threads that share the weights. No block may write to another that
// has not yet started or has already ended.
INLINE void meet() {
  __syncthreads();
#if BLOCKS > 1
  cluster_meet();
#endif
}
