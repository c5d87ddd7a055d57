// One layer's tensors, and a thread's place in them.
//
// The host defines CELL, HIDDEN, WIDTH (both multiples of 8), DIRECTIONS,
// REVERSE, the flags TRAIN, PROJECTED, PEEPHOLES, COUPLED, MASKED, KEEP_HIDDEN
// and KEEP_CELL, and the layout of a record: SLOTS, PITCH, FED_AT, INNER_AT and
// PROJECTED_AT. See internal/rnn.

enum Cell { LSTM, GRU, GRU_RESET_BEFORE, ELMAN };

constexpr int GATES = CELL == LSTM ? 4 : CELL == ELMAN ? 1 : 3;
constexpr int SPAN = larger(HIDDEN, WIDTH);
constexpr int SUMS = SLOTS + 3 * PEEPHOLES;

// A step has a phase for each product that must wait for the one before it.
constexpr int PHASES = PROJECTED || CELL == GRU_RESET_BEFORE ? 2 : 1;

struct Carry;

// Pass mirrors passArgs in Go.
struct Pass {
  const Element *recurrent, *input_bias, *recurrent_bias, *peepholes, *projection;
  Element *d_input_bias, *d_recurrent_bias, *d_peepholes;
};

// Layer mirrors layerArgs in Go. Going backward, y and the states are gradients.
struct Layer {
  Pass pass[2];
  const int* lengths;
  const Element *mask, *keep_hidden, *keep_cell;
  const Element *hidden_in, *cell_in;
  Element *hidden_out, *cell_out;
  Element* y;        // [steps, batch, DIRECTIONS, WIDTH]
  Element* records;  // [steps, batch, DIRECTIONS, PITCH]
  float* states;     // [steps, batch, DIRECTIONS, HIDDEN]: c, or a GRU's h, before the step
  float* sums;       // [DIRECTIONS, batch, SUMS, HIDDEN]: the vectors' gradients, row by row
  char* scratch;
  // A launch may run only a window of the sequence, from time origin on. Then
  // these hold the states in float32 from one window to the next.
  Carry *carry_in, *carry_out;
  int origin, steps, batch;
  int settled;  // whether the weights were final before the kernel ahead started
};

INLINE int length_of(const Layer& l, int row) { return l.lengths ? min(max(l.lengths[row], l.origin) - l.origin, l.steps) : l.steps; }

// Factor is the matrix of a phase: gates blocks, each of rows × columns.
struct Factor {
  int first_gate, gates, rows, columns;
  bool projection;

  INLINE const Element* in(const Pass& pass) const {
    return projection ? pass.projection : pass.recurrent + i64(first_gate) * rows * columns;
  }
};

constexpr __device__ Factor factor(int phase) {
  if (CELL == GRU_RESET_BEFORE) return {2 * phase, 2 - phase, HIDDEN, WIDTH, false};
  if (phase == 1) return {0, 1, WIDTH, HIDDEN, true};
  return {0, GATES, HIDDEN, WIDTH, false};
}

INLINE bool reads_backwards(int direction) { return REVERSE || (DIRECTIONS == 2 && direction == 1); }

// Site is a pair of units in one row. It may lie past the end of the batch, of
// the cells or of the outputs, and then holds zeros.
struct Site {
  int direction, row, unit, length;
  bool has_cell, has_output;
  Two mask;

  Site() = default;
  INLINE Site(const Layer& l, int direction, int row, int unit) : direction(direction), row(row), unit(unit) {
    bool real = row < l.batch && unit < SPAN;
    has_cell = real && (HIDDEN == SPAN || unit < HIDDEN);
    has_output = real && (WIDTH == SPAN || unit < WIDTH);
    length = real ? length_of(l, row) : 0;
    mask = MASKED && has_output ? load(l.mask + in_state(l, WIDTH)) : both(1);
  }

  // masked returns what the recurrent weights multiply in place of h.
  INLINE Two masked(Two h) const { return MASKED ? mask * h : h; }

  INLINE bool cell_runs(int t) const { return t < length && (HIDDEN == SPAN || has_cell); }
  INLINE bool output_runs(int t) const { return t < length && (WIDTH == SPAN || has_output); }

  // in_state returns the site's offset in [DIRECTIONS, batch, n].
  INLINE i64 in_state(const Layer& l, int n) const { return (i64(direction) * l.batch + row) * n + unit; }
};

// Cursor points to a site's place, at one time, in all that has a time axis.
struct Cursor {
  Element *record, *y;
  float* state;
  const Element *keep_hidden, *keep_cell;

  // start returns the site's place at time 0.
  static INLINE Cursor start(const Layer& l, const Site& s) {
    const i64 token = i64(s.row) * DIRECTIONS + s.direction, kept = i64(s.direction) * l.steps * l.batch + s.row;
    return {l.records + token * PITCH + s.unit, l.y + token * WIDTH + s.unit, l.states + token * HIDDEN + s.unit,
            l.keep_hidden + kept * WIDTH + s.unit, l.keep_cell + kept * HIDDEN + s.unit};
  }

  // after moves on by t steps. The host keeps steps × batch within 31 bits.
  INLINE Cursor after(const Layer& l, int t) const {
    const u32 rows = t * l.batch;
    return {skip(record, rows, DIRECTIONS * PITCH), skip(y, rows, DIRECTIONS * WIDTH), skip(state, rows, DIRECTIONS * HIDDEN),
            skip(keep_hidden, rows, WIDTH), skip(keep_cell, rows, HIDDEN)};
  }

  // skip is one instruction, where the compiler would keep many 64-bit strides.
  template <class T>
  static INLINE T* skip(T* p, u32 rows, u32 pitch) {
    asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(p) : "r"(rows), "r"(pitch * u32(sizeof(T))));
    __builtin_assume(__isGlobal(p));
    return p;
  }
};

// Constants is what a pair of units needs at every step, in any row.
struct Constants {
  Two bias[4], peephole[3];

  Constants() = default;
  INLINE Constants(const Layer& l, const Site& s) : bias{}, peephole{} {
    if (!s.has_cell) return;
    const Pass& pass = l.pass[s.direction];
    UNROLL for (int g = 0; g < GATES; g++) {
      bias[g] += load_optional(pass.input_bias, g * HIDDEN + s.unit);
      bias[CELL == GRU && g == 2 ? 3 : g] += load_optional(pass.recurrent_bias, g * HIDDEN + s.unit);
    }
    UNROLL for (int g = 0; g < 3 * PEEPHOLES; g++) peephole[g] = load(pass.peepholes + g * HIDDEN + s.unit);
  }
};
