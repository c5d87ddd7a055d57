// One layer's tensors, and a thread's place in them.
//
// The host defines CELL, HIDDEN, WIDTH (both multiples of 8), DIRECTIONS,
// REVERSE, the flags TRAIN, PROJECTED, PEEPHOLES, COUPLED, MASKED, KEEP_HIDDEN
// and KEEP_CELL, and the layout of a record: SLOTS, PITCH, FED_AT, INNER_AT and
// PROJECTED_AT. See record.go.

enum Cell { LSTM, GRU, GRU_RESET_BEFORE, ELMAN };

constexpr int GATES = CELL == LSTM ? 4 : CELL == ELMAN ? 1 : 3;
constexpr int SPAN = larger(HIDDEN, WIDTH);
constexpr int SUMS = SLOTS + 3 * PEEPHOLES;

// A step has a phase for each product that must wait for the one before it.
constexpr int PHASES = PROJECTED || CELL == GRU_RESET_BEFORE ? 2 : 1;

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
  int steps, batch;
};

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
    length = real ? clamp_length(l.lengths, row, l.steps) : 0;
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

  static INLINE Cursor at(const Layer& l, const Site& s, int t) {
    const i64 token = (i64(t) * l.batch + s.row) * DIRECTIONS + s.direction, kept = (i64(s.direction) * l.steps + t) * l.batch + s.row;
    return {l.records + token * PITCH + s.unit, l.y + token * WIDTH + s.unit, l.states + token * HIDDEN + s.unit,
            l.keep_hidden + kept * WIDTH + s.unit, l.keep_cell + kept * HIDDEN + s.unit};
  }

  // plus moves on by some rows; a whole batch of them is one step of time.
  INLINE Cursor plus(i64 rows) const {
    const i64 tokens = rows * DIRECTIONS;
    return {record + tokens * PITCH, y + tokens * WIDTH, state + tokens * HIDDEN, keep_hidden + rows * WIDTH, keep_cell + rows * HIDDEN};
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
