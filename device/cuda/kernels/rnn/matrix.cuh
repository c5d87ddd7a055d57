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
// With this layout a warp's stores to another block fill whole 128-byte lines,
// which travel almost as quickly as 16 bytes would.
INLINE int operand_offset(u32 row, u32 k) { return (k / CHUNK * ROWS + row) * 64 + k % CHUNK * sizeof(Element); }

// product_offset returns where a row's pair of outputs lies in a product. The
// swizzle spares both its writers and its readers bank conflicts.
INLINE int product_offset(u32 row, u32 pair) { return (pair * ROWS + (row ^ (pair * ROWS / 16 * 2 & (ROWS - 1)))) * sizeof(Two); }

// Operand is a pair of a product's inputs, as the matrix warps read it.
struct Operand {
  static constexpr int WORDS = sizeof(Pair) / 4;
  u32 words[WORDS];

  INLINE explicit Operand(Two value) {
    const Pair pair = pack(value);
    memcpy(words, &pair, sizeof(pair));
    UNROLL for (int i = 0; i < WORDS; i++) words[i] = as_factor(words[i]);
  }

  INLINE auto whole() const {
    if constexpr (WORDS == 1) {
      return words[0];
    } else {
      return uint2{words[0], words[WORDS - 1]};
    }
  }
};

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

  // whole reads a piece that lies within a matrix and is aligned.
  static INLINE Piece whole(const Element* p, int input_stride, int output_stride) {
    return input_stride == 1 ? along(p, output_stride) : across(p, input_stride);
  }

  // of takes each weight from weight(output, input), both counted from the piece's first.
  template <class Weight>
  static INLINE Piece of(Weight weight) {
    Pack<Element, PACKET> rows[2];
    UNROLL for (int o = 0; o < 2; o++) UNROLL for (int k = 0; k < PACKET; k++) rows[o].at[k] = weight(o, k);
    return Piece(from_bits<uint4>(rows[0]), from_bits<uint4>(rows[1]));
  }

  // along reads two rows of a matrix, and across two of its columns.
  static INLINE Piece along(const Element* p, int pitch) {
    return Piece(*reinterpret_cast<const uint4*>(p), *reinterpret_cast<const uint4*>(p + pitch));
  }

  static INLINE Piece across(const Element* p, int pitch) {
    u32 even[4], odd[4];
    UNROLL for (int i = 0; i < 4; i++) {
      if (TYPE == FLOAT32) {
        const uint2 v = *reinterpret_cast<const uint2*>(p + i * pitch);
        even[i] = v.x, odd[i] = v.y;
      } else {
        const u32 a = *reinterpret_cast<const u32*>(p + 2 * i * pitch), b = *reinterpret_cast<const u32*>(p + (2 * i + 1) * pitch);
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
  struct Inputs {
    uint4 v;
    static INLINE Inputs at(const char* chunk) { return {load_shared(chunk)}; }
  };
  static constexpr int CHAINS = COUNT <= 2 ? 2 : 1;
  float4 sums[COUNT][CHAINS] = {};

  INLINE void add(int tile, const Piece& p, const Inputs& in) {
    multiply_add(sums[tile][0], p.half[0], in.v.x, in.v.y);
    multiply_add(sums[tile][CHAINS - 1], p.half[1], in.v.z, in.v.w);
  }

  INLINE float4 total(int tile) const {
    const float4 a = sums[tile][0], b = sums[tile][CHAINS - 1];
    return CHAINS == 1 ? a : float4{a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
  }
};

// FloatSums does the same in full float32.
template <int COUNT>
struct FloatSums {
  struct Inputs {
    uint4 rows[ROWS];
    static INLINE Inputs at(const char* chunk) {
      Inputs in;
      UNROLL for (int row = 0; row < ROWS; row++) in.rows[row] = load_shared(chunk + row * 64);
      return in;
    }
  };
  Two sums[COUNT][8] = {};

  static INLINE void add(Two& sum, u32 even, u32 odd, u32 input) {
    sum = {fmaf(__uint_as_float(even), __uint_as_float(input), sum.x), fmaf(__uint_as_float(odd), __uint_as_float(input), sum.y)};
  }

  INLINE void add(int tile, const Piece& p, const Inputs& in) {
    UNROLL for (int row = 0; row < ROWS; row++) {
      const uint4 inputs = in.rows[row];
      add(sums[tile][row], p.half[0].x, p.half[0].y, inputs.x);
      add(sums[tile][row], p.half[0].z, p.half[0].w, inputs.y);
      add(sums[tile][row], p.half[1].x, p.half[1].y, inputs.z);
      add(sums[tile][row], p.half[1].z, p.half[1].w, inputs.w);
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

// Matrix is a warp's TILES × CHUNKS pieces. WAYS warps share the inputs of the
// same outputs, and each yields a part of their product. HELD of the pieces
// live in registers; the rest, spread evenly among them, in shared memory.
template <int TILES, int CHUNKS, int HELD, int WAYS>
struct Matrix {
  static constexpr int PARTS = WAYS;
  static constexpr int PIECES = TILES * CHUNKS, OUTPUTS = MATRIX_WARPS / WAYS * TILES * 16;
  static constexpr int OPERAND_BYTES = WAYS * CHUNKS * ROWS * 64;
  static constexpr int SPILLED_BYTES = (PIECES - HELD) * MATRIX_THREADS * sizeof(Piece);
  // A short operand is read once and for all. Then tiles can finish one after
  // another, and the first results travel while the last are computed.
  static constexpr bool SHORT = SCATTERS && TENSOR_CORES && CHUNKS <= 4;
  // GROUP tiles are summed at once, as registers allow.
  static constexpr int MOST = SHORT ? 8 / MATRIX_WARPS : 4;
  static constexpr int GROUP = TILES <= MOST ? larger(TILES, 1) : ceil_div(TILES, ceil_div(TILES, MOST));
  typedef Sums<TENSOR_CORES, GROUP> Group;
  typedef typename Group::Inputs Inputs;

  Piece held[larger(HELD, 1)];
  uint4* spilled;
  int first_input;  // the lane's offset in an operand

  static INLINE int part() { return threadIdx.x / 32 % WAYS; }
  static INLINE int output(int tile) { return (threadIdx.x / 32 / WAYS * TILES + tile) * 16 + threadIdx.x % 32 / 4 * 2; }

  // held_before counts the pieces in registers that come before piece i.
  static INLINE int held_before(int i) { return ceil_div(i * HELD, PIECES); }
  static INLINE bool is_held(int i) { return held_before(i + 1) > held_before(i); }
  INLINE uint4& spill(int i, int half) const { return spilled[((i - held_before(i)) * 2 + half) * MATRIX_THREADS]; }

  // fill calls read(output, input) for each of the lane's pieces. Those for
  // shared memory go first, while registers are free.
  template <class Read>
  INLINE void fill(char* memory, Read read) {
    spilled = pinned(reinterpret_cast<uint4*>(memory) + threadIdx.x);
    const int input = part() * CHUNKS * CHUNK + threadIdx.x % 4 * PACKET;
    first_input = pinned(operand_offset(TENSOR_CORES ? threadIdx.x / 4 % ROWS : 0, input));
    UNROLL for (int i = 0; i < PIECES; i++) {
      if (is_held(i)) continue;
      const Piece p = read(output(i % TILES), input + i / TILES * CHUNK);
      spill(i, 0) = p.half[0], spill(i, 1) = p.half[1];
    }
    UNROLL for (int i = 0; i < PIECES; i++) if (is_held(i)) held[held_before(i)] = read(output(i % TILES), input + i / TILES * CHUNK);
  }

  INLINE Piece piece(int i) const {
    if (is_held(i)) return held[held_before(i)];
    Piece p;
    p.half[0] = load_shared(&spill(i, 0)), p.half[1] = load_shared(&spill(i, 1));
    return p;
  }

  // multiply calls yield(wanted, output, row, packet) for each of the lane's tiles.
  template <class Yield>
  INLINE void multiply(const char* operand, Yield yield) const {
    const int row = threadIdx.x % 4 * 2;
    // The compiler cannot know that first_input is never negative, so it must
    // branch around each group's stores, and cannot put them all off to the end.
    const bool wanted = row < ROWS && (!SHORT || first_input >= 0);
    auto inputs = [&](int chunk) { return Inputs::at(operand + first_input + chunk * ROWS * 64); };
    Inputs all[SHORT ? larger(CHUNKS, 1) : 1];
    if constexpr (SHORT) UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) all[chunk] = inputs(chunk);
    UNROLL for (int first = 0; first < TILES; first += GROUP) {
      Group sums;
      UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const Inputs in = SHORT ? all[chunk] : inputs(chunk);
        UNROLL for (int i = 0; i < GROUP; i++) if (first + i < TILES) sums.add(i, piece(chunk * TILES + first + i), in);
      }
      UNROLL for (int i = 0; i < GROUP; i++) if (first + i < TILES) yield(wanted, output(first + i), row, packet_of(sums.total(i)));
    }
  }
};

// sum_of_parts adds COUNT parts of a product that lie some bytes apart.
template <int COUNT, class T = Two>
INLINE T sum_of_parts(const char* first, int stride) {
  if constexpr (COUNT == 1) {
    return *reinterpret_cast<const T*>(first);
  } else {
    return sum_of_parts<COUNT / 2, T>(first, stride) + sum_of_parts<COUNT - COUNT / 2, T>(first + COUNT / 2 * stride, stride);
  }
}
