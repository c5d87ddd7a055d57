// The general path, which keeps nothing on chip and so takes any size. The same
// updates serve two schedules: a block that loops over one row's steps, and a
// launch for each phase with cuBLASLt's products in between.

// Row is the scratch memory of one row of one direction. A phase that runs in a
// launch of its own works the phases before it out again, so each has its own
// products. RowBytes in layer.go mirrors the layout.
struct Row {
  float products[PHASES][GATES * SPAN];
  Carry carries[SPAN / 2];
  Element operand[GATES * SPAN];
};
static_assert(sizeof(Row) == ROW_BYTES, "the host's layout differs");

INLINE Row& row_of(const Layer& l, int direction, int row) {
  return reinterpret_cast<Row*>(l.scratch)[i64(direction) * l.batch + row];
}

INLINE Two product_at(const Row& row, int phase, int at) { return *reinterpret_cast<const Two*>(&row.products[phase][at]); }

INLINE int time_of(const Layer& l, const Site& s, int step) { return reads_backwards(s.direction) ? l.steps - 1 - step : step; }

// Reader fetches a step's input at once.
template <class Input>
struct Reader {
  Input in = {};
  INLINE void pair(int i, const Element* p) { in.pairs[i] = *reinterpret_cast<const Pair*>(p); }
  INLINE void state(const float* p) { in.state = *reinterpret_cast<const Two*>(p); }
};

// update_forward follows a phase's product. Step -1 prepares the first.
INLINE void update_forward(const Layer& l, const Site& s, int step, int phase) {
  Row& row = row_of(l, s.direction, s.row);
  const Constants k(l, s);
  Carry state;
  if (step < 0) {
    state.begin(l, s);
    row.carries[s.unit / 2] = state;
    store(row.operand + s.unit, s.masked(state.h));
    return;
  }
  state = row.carries[s.unit / 2];
  const int t = time_of(l, s, step);
  const Cursor at = Cursor::start(l, s).after(l, t);
  Reader<Forward::Input> reader;
  Forward::fetch(at, s, t, reader);
  Forward cell(s, t, k, state, reader.in);
  Two operand;
  UNROLL for (int p = 0; p < PHASES; p++) {
    if (p > phase) break;
    const Factor m = factor(p);
    Two product[4] = {};
    UNROLL for (int g = 0; g < m.gates; g++) if (s.unit < m.rows) product[g] = product_at(row, p, g * m.rows + s.unit);
    operand = cell.advance(p, product, s, t, k, state);
  }
  store(row.operand + s.unit, operand);
  if (phase + 1 < PHASES) return;
  cell.save(at, s, t, state);
  row.carries[s.unit / 2] = state;
  if (step + 1 == l.steps) state.end(l, s);
}

// update_backward precedes a phase's product. Step -1 follows the last.
INLINE void update_backward(const Layer& l, const Site& s, int step, int phase) {
  Row& row = row_of(l, s.direction, s.row);
  const Constants k(l, s);
  const bool first = step + 1 == l.steps;
  Carry d;
  Two product = both(0);
  if (first) {
    d.begin(l, s);
  } else {
    d = row.carries[s.unit / 2];
    if (s.has_output) product = product_at(row, 0, s.unit);
  }
  if (step < 0) {
    d.h += s.masked(product);
    d.end(l, s);
    return;
  }
  const int t = time_of(l, s, step);
  const Cursor at = Cursor::start(l, s).after(l, t);
  Reader<Backward::Input> reader;
  Backward::fetch(at, s, t, reader);
  Backward cell(s, t, k, d, reader.in);
  UNROLL for (int p = PHASES - 1; p >= 0; p--) {
    const Factor m = factor(p);
    Two operand[4];
    cell.retreat(p, product, s, k, d, operand);
    if (p == phase) {
      UNROLL for (int g = 0; g < m.gates; g++) if (s.unit < m.rows) store(row.operand + g * m.rows + s.unit, operand[g]);
      break;
    }
    product = s.has_cell ? product_at(row, p, s.unit) : both(0);
  }
  if (phase > 0) return;
  cell.save(at, s);
  row.carries[s.unit / 2] = d;
  Tally tally = {};
  if (!first) tally.resume(l, s);
  tally.add(cell);
  tally.save(l, s);
}

// Moment mirrors momentArgs in Go.
struct Moment {
  Layer layer;
  int direction, step, phase, first_row, rows;
};

// A launch of a step kernel has a thread for each pair of units of each row.
template <bool FORWARD>
INLINE void update_all(const Moment& m) {
  await_inputs();
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= i64(m.rows) * (SPAN / 2)) return;
  const Site s(m.layer, m.direction, m.first_row + i / (SPAN / 2), 2 * (i % (SPAN / 2)));
  FORWARD ? update_forward(m.layer, s, m.step, m.phase) : update_backward(m.layer, s, m.step, m.phase);
}

// The loop kernels have a block for each row; the grid's y is the direction.
template <bool FORWARD>
INLINE void update_row(const Layer& l, int step, int phase) {
  for (int unit = 2 * threadIdx.x; unit < SPAN; unit += 2 * blockDim.x) {
    const Site s(l, blockIdx.y, blockIdx.x, unit);
    FORWARD ? update_forward(l, s, step, phase) : update_backward(l, s, step, phase);
  }
  __syncthreads();
}

// multiply_row gives each warp some of the matrix's rows.
INLINE void multiply_row(const Layer& l, int phase) {
  Row& row = row_of(l, blockIdx.y, blockIdx.x);
  const Factor m = factor(phase);
  const Element* matrix = m.in(l.pass[blockIdx.y]);
  const int lane = threadIdx.x % 32;
  for (int i = threadIdx.x / 32; i < m.gates * m.rows; i += blockDim.x / 32) {
    Two pairs = both(0);
    for (int j = 2 * lane; j < m.columns; j += 64) pairs += load(matrix + i64(i) * m.columns + j) * load(row.operand + j);
    float sum = pairs.x + pairs.y;
    for (int other = 16; other > 0; other /= 2) sum += __shfl_xor_sync(~0u, sum, other);
    if (lane == 0) row.products[phase][i] = sum;
  }
  __syncthreads();
}

// multiply_row_transposed gives each thread a pair of the matrix's columns.
INLINE void multiply_row_transposed(const Layer& l, int phase) {
  Row& row = row_of(l, blockIdx.y, blockIdx.x);
  const Factor m = factor(phase);
  const Element* matrix = m.in(l.pass[blockIdx.y]);
  for (int j = 2 * threadIdx.x; j < m.columns; j += 2 * blockDim.x) {
    Two sum = both(0);
    _Pragma("unroll 4") for (int i = 0; i < m.gates * m.rows; i += 2) {
      const Two by = load(row.operand + i);
      sum += both(by.x) * load(matrix + i64(i) * m.columns + j) + both(by.y) * load(matrix + i64(i + 1) * m.columns + j);
    }
    *reinterpret_cast<Two*>(&row.products[phase][j]) = sum;
  }
  __syncthreads();
}

#if LOOP
KERNEL __launch_bounds__(512) forward(const __grid_constant__ Layer l) {
  update_row<true>(l, -1, 0);
  for (int step = 0; step < l.steps; step++) {
    UNROLL for (int phase = 0; phase < PHASES; phase++) {
      multiply_row(l, phase);
      update_row<true>(l, step, phase);
    }
  }
}
#if TRAIN
KERNEL __launch_bounds__(512) backward(const __grid_constant__ Layer l) {
  for (int step = l.steps - 1; step >= 0; step--) {
    UNROLL for (int phase = PHASES - 1; phase >= 0; phase--) {
      update_row<false>(l, step, phase);
      multiply_row_transposed(l, phase);
    }
  }
  update_row<false>(l, -1, 0);
}
#endif
#else
KERNEL forward(const __grid_constant__ Moment m) { update_all<true>(m); }
#if TRAIN
KERNEL backward(const __grid_constant__ Moment m) { update_all<false>(m); }
#endif
#endif
