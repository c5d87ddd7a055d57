// The general path, which keeps nothing on chip and so takes any size. The same
// updates serve two schedules: a block that loops over one row's steps, and a
// launch for each phase with cuBLASLt's products in between.

// Columns holds a struct for each pair of units, word by word, so that a warp's accesses coalesce.
template <class T>
struct Columns {
  static constexpr int WORDS = sizeof(T) / sizeof(u64);
  u64 words[larger(WORDS, 1)][PADDED_SPAN / 2];

  INLINE T get(int unit) const {
    u64 read[larger(WORDS, 1)] = {};
    UNROLL for (int i = 0; i < WORDS; i++) read[i] = words[i][unit / 2];
    T value;
    memcpy(&value, read, sizeof(T));
    return value;
  }

  INLINE void set(int unit, const T& value) {
    u64 written[larger(WORDS, 1)];
    memcpy(written, &value, sizeof(T));
    UNROLL for (int i = 0; i < WORDS; i++) words[i][unit / 2] = written[i];
  }
};

// Row is the scratch memory of one row of one group. RowLayout in Go mirrors it.
struct Row {
  float results[MOST_RESULTS * PADDED_SPAN];
  Element operands[MOST_OPERANDS * PADDED_SPAN];
  Columns<Carry> carries;
  Columns<Live> lives;
};
static_assert(sizeof(Row) <= ROW_BYTES, "the host's layout differs");

INLINE Row& row_of(const Sweep& l, int group, int row) {
  return *reinterpret_cast<Row*>(l.scratch + (i64(group) * l.batch + row) * ROW_BYTES);
}

INLINE void update(const Sweep& l, const Site& s, int turn, int phase) {
  Row& row = row_of(l, s.group, s.row);
  const auto receive = [&](Two* numbers) {
    EACH_SEGMENT(factor(phase).results) {
      const Segment at = result_segment(phase, g);
      if (s.fits(at.width)) numbers[g] = *reinterpret_cast<const Two*>(&row.results[at.offset + s.unit]);
    }
  };
  Carry carry = {};
  Live live = {};
  if (turn >= 0) {
    carry = row.carries.get(s.unit);
    live = row.lives.get(s.unit);
  }
  update(l, s, carry, live, turn, phase, receive, [&](int place, Two numbers) { store(row.operands + place, numbers); });
  row.lives.set(s.unit, live);
  row.carries.set(s.unit, carry);
}

#if LOOP
// The loop kernel has a block for each row; the grid's y is the group.
INLINE void update_row(const Sweep& l, int turn, int phase) {
  for (int unit = 2 * threadIdx.x; unit < SPAN; unit += 2 * blockDim.x) update(l, Site(l, blockIdx.y, blockIdx.x, unit), turn, phase);
  __syncthreads();
}

INLINE int end_of(Segment last) { return last.offset + last.width; }

// multiply_row gives each warp some outputs if a matrix's inputs are neighbours, and
// otherwise each thread a pair of them.
INLINE void multiply_row(const Sweep& l, int phase) {
  Row& row = row_of(l, blockIdx.y, blockIdx.x);
  const Factor m = factor(phase);
  const Element* matrix = m.in(l, blockIdx.y);
  const int inputs = end_of(operand_segment(phase, m.operands - 1)), outputs = end_of(result_segment(phase, m.results - 1));
  if (m.input_stride == 1) {
    const int lane = threadIdx.x % 32;
    for (int o = threadIdx.x / 32; o < outputs; o += blockDim.x / 32) {
      Two pairs = both(0);
      for (int k = 2 * lane; k < inputs; k += 64) pairs += load(matrix + i64(o) * m.output_stride + k) * load(row.operands + k);
      float sum = pairs.x + pairs.y;
      for (int other = 16; other > 0; other /= 2) sum += __shfl_xor_sync(~0u, sum, other);
      if (lane == 0) row.results[o] = sum;
    }
  } else {
    for (int o = 2 * threadIdx.x; o < outputs; o += 2 * blockDim.x) {
      Two sum = both(0);
      _Pragma("unroll 4") for (int k = 0; k < inputs; k += 2) {
        const Two by = load(row.operands + k);
        sum += both(by.x) * load(matrix + i64(k) * m.input_stride + o) + both(by.y) * load(matrix + i64(k + 1) * m.input_stride + o);
      }
      *reinterpret_cast<Two*>(&row.results[o]) = sum;
    }
  }
  __syncthreads();
}

KERNEL __launch_bounds__(512) sweep(const GRID_CONSTANT Sweep l) {
  update_row(l, -1, PHASES - 1);
  for (int turn = 0; turn < l.steps; turn++) {
    UNROLL for (int phase = 0; phase < PHASES; phase++) {
      multiply_row(l, phase);
      update_row(l, turn, phase);
    }
  }
}
#else
// Turn mirrors turnArgs in Go.
struct Turn {
  int group, turn, phase, first_row, rows;
};

// A launch of the step kernel has a thread for each pair of units of each row.
KERNEL sweep(const GRID_CONSTANT Sweep l, const GRID_CONSTANT Turn m) {
  await_inputs();
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= i64(m.rows) * (SPAN / 2)) return;
  const Site s(l, m.group, m.first_row + i / (SPAN / 2), 2 * (i % (SPAN / 2)));
  UNROLL for (int phase = 0; phase < PHASES; phase++) {
    if (PHASES == 1 || m.phase == phase) update(l, s, m.turn, phase);
  }
}
#endif
