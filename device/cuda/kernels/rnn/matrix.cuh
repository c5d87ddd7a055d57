// A block's slice of a weight matrix, which its MATRIX_WARPS warps hold for the
// whole sequence and multiply with ROWS rows of the batch at a time.
//
// The slice is cut into pieces of 16 outputs by one 64-byte chunk of inputs.
// Lane 4g+q of a warp has outputs 2g and 2g+1 and the chunk's q-th 16 bytes.
// That is not the tensor cores' own order, but a sum does not mind the order of
// its terms, and this one lets weights and operands move 16 bytes at a time.

constexpr int MATRIX_THREADS = 32 * MATRIX_WARPS;
constexpr int PACKET = 16 / sizeof(Element), CHUNK = 4 * PACKET;  // in elements
constexpr bool TENSOR_CORES = TYPE != FLOAT32 || TF32;

// operand_offset returns where a row's input k lies in an operand, in bytes.
INLINE int operand_offset(u32 row, u32 k) { return (k / CHUNK * ROWS + row) * 64 + k % CHUNK * sizeof(Element); }

// product_offset returns where a row's pair of outputs lies in a product, in
// bytes. The swizzle spares both its writers and its readers bank conflicts.
INLINE int product_offset(u32 row, u32 pair) {
  const u32 swizzle = (pair * ROWS / 16 * 2) & (ROWS - 1);
  return (pair * ROWS + (row ^ swizzle)) * sizeof(Two);
}

// Packet is a lane's share of a product: a pair of outputs for one or two rows.
#if ROWS == 1
typedef uint2 Packet;
INLINE Packet packet_of(float4 v) { return {__float_as_uint(v.x), __float_as_uint(v.z)}; }
#else
typedef uint4 Packet;
INLINE Packet packet_of(float4 v) { return {__float_as_uint(v.x), __float_as_uint(v.z), __float_as_uint(v.y), __float_as_uint(v.w)}; }
#endif

// Piece is a lane's share of a piece, as two tensor-core operands. In each, x
// and z belong to the even output and y and w to the odd one.
struct Piece {
  uint4 half[2];

  Piece() = default;
  INLINE Piece(uint4 even, uint4 odd)
      : half{{as_factor(even.x), as_factor(odd.x), as_factor(even.y), as_factor(odd.y)},
             {as_factor(even.z), as_factor(odd.z), as_factor(even.w), as_factor(odd.w)}} {}

  // along reads two rows of a matrix, and across two of its columns.
  static INLINE Piece along(const Element* p, int pitch) {
    return Piece(__ldg(reinterpret_cast<const uint4*>(p)), __ldg(reinterpret_cast<const uint4*>(p + pitch)));
  }

  static INLINE Piece across(const Element* p, int pitch) {
    u32 even[4], odd[4];
    UNROLL for (int i = 0; i < 4; i++) {
      if (TYPE == FLOAT32) {
        const uint2 v = __ldg(reinterpret_cast<const uint2*>(p + i * pitch));
        even[i] = v.x, odd[i] = v.y;
      } else {
        const u32 a = __ldg(reinterpret_cast<const u32*>(p + 2 * i * pitch)), b = __ldg(reinterpret_cast<const u32*>(p + (2 * i + 1) * pitch));
        even[i] = __byte_perm(a, b, 0x5410), odd[i] = __byte_perm(a, b, 0x7632);
      }
    }
    return Piece({even[0], even[1], even[2], even[3]}, {odd[0], odd[1], odd[2], odd[3]});
  }
};

// TensorSums accumulates COUNT tiles of 16 outputs on the tensor cores. Few
// tiles get two sums each, so that products need not wait for one another.
template <int COUNT>
struct TensorSums {
  static constexpr int CHAINS = COUNT <= 2 ? 2 : 1;
  float4 sums[COUNT][CHAINS] = {};
  uint4 inputs;

  INLINE void read(const char* chunk) { inputs = *reinterpret_cast<const uint4*>(chunk); }

  INLINE void add(int tile, const Piece& p) {
    multiply_add(sums[tile][0], p.half[0], inputs.x, inputs.y);
    multiply_add(sums[tile][CHAINS - 1], p.half[1], inputs.z, inputs.w);
  }

  INLINE float4 total(int tile) const {
    const float4 a = sums[tile][0], b = sums[tile][CHAINS - 1];
    return CHAINS == 1 ? a : float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
  }
};

// FloatSums does the same in full float32.
template <int COUNT>
struct FloatSums {
  Two sums[COUNT][8] = {};
  float4 inputs[ROWS];

  INLINE void read(const char* chunk) {
    UNROLL for (int row = 0; row < ROWS; row++) inputs[row] = *reinterpret_cast<const float4*>(chunk + row * 64);
  }

  static INLINE void add(Two& sum, u32 even, u32 odd, float input) {
    sum = {fmaf(__uint_as_float(even), input, sum.x), fmaf(__uint_as_float(odd), input, sum.y)};
  }

  INLINE void add(int tile, const Piece& p) {
    UNROLL for (int row = 0; row < ROWS; row++) {
      add(sums[tile][row], p.half[0].x, p.half[0].y, inputs[row].x);
      add(sums[tile][row], p.half[0].z, p.half[0].w, inputs[row].y);
      add(sums[tile][row], p.half[1].x, p.half[1].y, inputs[row].z);
      add(sums[tile][row], p.half[1].z, p.half[1].w, inputs[row].w);
    }
  }

  // total adds up four lanes' sums, leaving lane q with rows 2q and 2q+1.
  INLINE float4 total(int tile) {
    Two* v = sums[tile];
    UNROLL for (int other = 2; other > 0; other /= 2) {
      const bool upper = threadIdx.x & other;
      UNROLL for (int row = 0; row < smaller(2 * other, ROWS); row++) {
        const Two low = v[row], high = v[row + 2 * other], given = choose(upper, low, high);
        v[row] = choose(upper, high, low) + Two{__shfl_xor_sync(~0u, given.x, other), __shfl_xor_sync(~0u, given.y, other)};
      }
    }
    return {v[0].x, v[1].x, v[0].y, v[1].y};
  }
};

template <bool TENSOR, int COUNT>
struct Sums : TensorSums<COUNT> {};
template <int COUNT>
struct Sums<false, COUNT> : FloatSums<COUNT> {};

// Matrix is a warp's TILES × CHUNKS pieces. SPLIT warps share the inputs of the
// same outputs, and each yields a part of their product. The first HELD pieces
// live in registers and the rest in shared memory.
template <int TILES, int CHUNKS, int HELD>
struct Matrix {
  static constexpr int OUTPUTS = MATRIX_WARPS / SPLIT * TILES * 16;
  static constexpr int OPERAND_BYTES = SPLIT * CHUNKS * ROWS * 64;
  static constexpr int SPILLED_BYTES = (TILES * CHUNKS - HELD) * MATRIX_THREADS * sizeof(Piece);
  // GROUP tiles are summed at once, as registers allow.
  static constexpr int MOST = TENSOR_CORES || ROWS < 8 ? 4 : 2, GROUP = TILES <= MOST ? larger(TILES, 1) : ceil_div(TILES, ceil_div(TILES, MOST));

  Piece held[larger(HELD, 1)];
  uint4* spilled;
  int first_input;  // the lane's offset in an operand

  static INLINE int part() { return threadIdx.x / 32 % SPLIT; }
  static INLINE int output(int tile) { return (threadIdx.x / 32 / SPLIT * TILES + tile) * 16 + threadIdx.x % 32 / 4 * 2; }
  INLINE uint4& spill(int piece, int half) const { return spilled[((piece - HELD) * 2 + half) * MATRIX_THREADS]; }

  // fill calls read(output, input) for each of the lane's pieces.
  template <class Read>
  INLINE void fill(char* memory, Read read) {
    spilled = pinned(reinterpret_cast<uint4*>(memory) + threadIdx.x);
    first_input = pinned(part() * CHUNKS * ROWS * 64 + int(threadIdx.x % (TENSOR_CORES ? 4 * ROWS : 4)) * 16);
    UNROLL for (int i = TILES * CHUNKS - 1; i >= 0; i--) {
      const Piece p = read(output(i % TILES), (part() * CHUNKS + i / TILES) * CHUNK + threadIdx.x % 4 * PACKET);
      if (i < HELD) {
        held[i] = p;
      } else {
        spill(i, 0) = p.half[0], spill(i, 1) = p.half[1];
      }
    }
  }

  INLINE Piece piece(int i) const {
    if (i < HELD) return held[i];
    Piece p;
    p.half[0] = spill(i, 0), p.half[1] = spill(i, 1);
    return p;
  }

  // multiply calls yield(wanted, output, row, packet) for each of the lane's tiles.
  template <class Yield>
  INLINE void multiply(const char* operand, Yield yield) const {
    const int row = threadIdx.x % 4 * 2;
    UNROLL for (int first = 0; first < TILES; first += GROUP) {
      Sums<TENSOR_CORES, GROUP> sums;
      UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        sums.read(operand + first_input + chunk * ROWS * 64);
        UNROLL for (int i = 0; i < GROUP; i++) if (first + i < TILES) sums.add(i, piece(chunk * TILES + first + i));
      }
      UNROLL for (int i = 0; i < GROUP; i++) {
        if (first + i >= TILES) break;
        yield(row < ROWS, output(first + i), row, packet_of(sums.total(i)));
      }
    }
  }
};
