// The cells' formulas, forward and backward, for one site. Every kernel takes
// them from here and adds only the products and the order of work.

// Lstm evaluates a step from the gates' arguments a and the old cell state.
struct Lstm {
  Curve i, f, g, c, o, squashed;

  INLINE Lstm(int direction, const Two* a, Two old, const Two* peephole) {
    i = activate<F>(direction, PEEPHOLES ? a[0] + peephole[0] * old : a[0]);
    f = activate<F>(direction, PEEPHOLES ? a[1] + peephole[1] * old : a[1]);
    if (COUPLED) f = {complement(i.value), both(0)};
    g = activate<G>(direction, a[2]);
    c = bound(f.value * old + i.value * g.value, CELL_CLIP);
    o = activate<F>(direction, PEEPHOLES ? a[3] + peephole[2] * c.value : a[3]);
    squashed = activate<H>(direction, c.value);
  }
};

// Gru evaluates a step. With the reset after the product, a[2] is the
// candidate's input part and a[3] its recurrent part.
struct Gru {
  Curve r, z, n;

  INLINE Gru(int direction, const Two* a) {
    r = activate<F>(direction, a[0]);
    z = activate<F>(direction, a[1]);
    n = activate<G>(direction, CELL == GRU ? a[2] + r.value * a[3] : a[2]);
  }
};

INLINE Two blend(Two keep, Two old, Two fresh) { return keep * old + complement(keep) * fresh; }

// Fetched is what a step reads from global memory: SIZE pairs, of which the
// zoneout masks come last, and going backward the old state.
template <int GIVEN, bool WITH_STATE>
struct Fetched {
  static constexpr int KEPT_HIDDEN = GIVEN, KEPT_CELL = GIVEN + KEEP_HIDDEN, SIZE = KEPT_CELL + KEEP_CELL;
  static constexpr bool STATEFUL = WITH_STATE;
  Pair pairs[SIZE];
  Two state;

  INLINE Two get(int i) const { return unpack(pairs[i]); }

  template <class Copier>
  static INLINE void fetch_masks(const Cursor& at, const Site& s, int t, Copier& to) {
    if (KEEP_HIDDEN && s.output_runs(t)) to.pair(KEPT_HIDDEN, at.keep_hidden);
    if (KEEP_CELL && s.cell_runs(t)) to.pair(KEPT_CELL, at.keep_cell);
  }
};

// Carry is what a site passes from step to step: its state or that's gradient.
struct Carry {
  Two h, c;

  INLINE void begin(const Layer& l, const Site& s) {
    if (l.carry_in) {
      *this = s.has_cell || s.has_output ? l.carry_in[s.in_state(l, SPAN) / 2] : Carry{};
      return;
    }
    h = s.has_output ? load_optional(l.hidden_in, s.in_state(l, WIDTH)) : both(0);
    c = CELL == LSTM && s.has_cell ? load_optional(l.cell_in, s.in_state(l, HIDDEN)) : both(0);
  }

  INLINE void end(const Layer& l, const Site& s) const {
    if (l.carry_out) {
      if (s.has_cell || s.has_output) l.carry_out[s.in_state(l, SPAN) / 2] = *this;
      return;
    }
    if (s.has_output && l.hidden_out) store(l.hidden_out + s.in_state(l, WIDTH), h);
    if (CELL == LSTM && s.has_cell && l.cell_out) store(l.cell_out + s.in_state(l, HIDDEN), c);
  }
};

// Forward is one step of one site. Its constructor does all that does not need
// the step's products.
struct Forward {
  typedef Fetched<GATES, false> Input;
  Two a[4], keep_hidden, keep_cell, old, fed, inner;

  template <class Copier>
  static INLINE void fetch(const Cursor& at, const Site& s, int t, Copier& to) {
    if (s.cell_runs(t)) UNROLL for (int g = 0; g < GATES; g++) to.pair(g, at.record + g * HIDDEN);
    Input::fetch_masks(at, s, t, to);
  }

  Forward() = default;
  INLINE Forward(const Site& s, int, const Constants& k, const Carry& state, const Input& in) {
    UNROLL for (int g = 0; g < 4; g++) a[g] = g < GATES ? in.get(g) + k.bias[g] : k.bias[g];
    UNROLL for (int g = 0; g < GATES; g++) settle(a[g]);
    if (KEEP_HIDDEN) keep_hidden = in.get(Input::KEPT_HIDDEN);
    if (KEEP_CELL) keep_cell = in.get(Input::KEPT_CELL);
    old = CELL == LSTM ? state.c : state.h;
    fed = s.masked(state.h);
  }

  // advance takes a phase's product, gate by gate, and returns the operand of
  // the next phase.
  INLINE Two advance(int phase, const Two* product, const Site& s, int t, const Constants& k, Carry& state) {
    const Factor m = factor(phase);
    if (!m.projection) UNROLL for (int g = 0; g < m.gates; g++) a[CELL == GRU && g == 2 ? 3 : m.first_gate + g] += product[g];
    Two fresh;
    if (m.projection) {
      fresh = product[0];
    } else if (CELL == LSTM) {
      Lstm cell(s.direction, a, old, k.peephole);
      state.c = choose(s.cell_runs(t), KEEP_CELL ? blend(keep_cell, old, cell.c.value) : cell.c.value, old);
      fresh = cell.o.value * cell.squashed.value;
    } else if (CELL == ELMAN) {
      fresh = activate<F>(s.direction, a[0]).value;
    } else {
      Gru cell(s.direction, a);
      fresh = phase + 1 < PHASES ? cell.r.value * fed : blend(cell.z.value, old, cell.n.value);
    }
    if (phase + 1 < PHASES) return inner = only_if(s.cell_runs(t), fresh);
    state.h = choose(s.output_runs(t), KEEP_HIDDEN ? blend(keep_hidden, state.h, fresh) : fresh, state.h);
    return s.masked(state.h);
  }

  // skip stands for a step past the row's length.
  static INLINE void skip(const Cursor& at, const Site& s) { Forward{}.save(at, s, s.length, {}); }

  // save writes y and the record. Past the row's length it writes zeros where
  // a large product will read.
  INLINE void save(const Cursor& at, const Site& s, int t, const Carry& state) const {
    if (s.has_output) store(at.y, only_if(s.output_runs(t), state.h));
    if (!TRAIN) return;
    if (s.has_output) store(at.record + FED_AT, only_if(s.output_runs(t), fed));
    if (PHASES == 2 && s.has_cell) store(at.record + INNER_AT, only_if(s.cell_runs(t), inner));
    if (!s.cell_runs(t)) return;
    UNROLL for (int g = 0; g < SLOTS; g++) store(at.record + g * HIDDEN, a[g]);
    if (CELL != ELMAN) *reinterpret_cast<Two*>(at.state) = old;
  }
};

// Backward undoes one step of one site. Its constructor evaluates the cell
// again from the record, which leaves only a few multiplications to wait for
// the products. Past the row's length it acts as a zoneout that keeps all.
struct Backward {
  static constexpr int DY = SLOTS;
  typedef Fetched<SLOTS + 1, CELL != ELMAN> Input;
  Two dy, keep_hidden, keep_cell, old, new_cell;
  Two slope[4];  // of each slot's argument
  Two to_cell;   // from an LSTM's h' to its c'
  Two unclipped; // 1 where c' was not clipped
  Two to_old;    // from c' to c, or from a GRU's h' to h
  Two reset;
  Two da[4], d_projected;

  template <class Copier>
  static INLINE void fetch(const Cursor& at, const Site& s, int t, Copier& to) {
    if (s.cell_runs(t)) {
      UNROLL for (int g = 0; g < SLOTS; g++) to.pair(g, at.record + g * HIDDEN);
      if (Input::STATEFUL) to.state(at.state);
    }
    if (s.output_runs(t)) to.pair(DY, at.y);
    Input::fetch_masks(at, s, t, to);
  }

  Backward() = default;
  INLINE Backward(const Site& s, int t, const Constants& k, const Carry&, const Input& in) : slope{}, to_cell{}, unclipped{}, to_old{}, reset{}, da{} {
    const bool runs = s.cell_runs(t);
    Two a[4] = {};
    UNROLL for (int g = 0; g < SLOTS; g++) a[g] = only_if(runs, in.get(g));
    old = only_if(Input::STATEFUL && runs, in.state);
    dy = only_if(s.output_runs(t), in.get(DY));
    keep_hidden = choose(s.output_runs(t), KEEP_HIDDEN ? in.get(Input::KEPT_HIDDEN) : both(0), both(1));
    keep_cell = choose(runs, KEEP_CELL ? in.get(Input::KEPT_CELL) : both(0), both(1));
    if (CELL == LSTM) {
      differentiate(Lstm(s.direction, a, old, k.peephole));
    } else if (CELL == ELMAN) {
      slope[0] = activate<F>(s.direction, a[0]).slope;
    } else {
      differentiate(Gru(s.direction, a), CELL == GRU ? a[3] : s.masked(old));
    }
  }

  INLINE void differentiate(const Lstm& cell) {
    slope[0] = cell.i.slope * (COUPLED ? cell.g.value - old : cell.g.value);
    slope[1] = cell.f.slope * old;
    slope[2] = cell.g.slope * cell.i.value;
    slope[3] = cell.o.slope * cell.squashed.value;
    to_cell = cell.o.value * cell.squashed.slope;
    to_old = cell.f.value;
    unclipped = cell.c.slope;
    new_cell = cell.c.value;
  }

  INLINE void differentiate(const Gru& cell, Two resettable) {
    slope[0] = cell.r.slope * resettable;
    slope[1] = cell.z.slope * (old - cell.n.value);
    slope[2] = cell.n.slope * complement(cell.z.value);
    to_old = cell.z.value;
    reset = cell.r.value;
  }

  // retreat undoes a phase, the last one first. It takes the product of the
  // phase that was undone before, and leaves this one's operand in out.
  INLINE void retreat(int phase, Two product, const Site& s, const Constants& k, Carry& d, Two* out) {
    Two fresh = product;
    if (phase + 1 == PHASES) {
      Two total = d.h + dy + s.masked(product);
      fresh = complement(keep_hidden) * total;
      d.h = keep_hidden * total;
    }
    const Factor m = factor(phase);
    if (m.projection) {
      out[0] = d_projected = fresh;
      return;
    }
    if (CELL == LSTM) {
      retreat_lstm(fresh, k, d);
    } else if (CELL == ELMAN) {
      da[0] = fresh * slope[0];
    } else {
      retreat_gru(phase, fresh, s, d);
    }
    UNROLL for (int g = 0; g < m.gates; g++) out[g] = da[CELL == GRU && g == 2 ? 3 : m.first_gate + g];
  }

  INLINE void retreat_lstm(Two dh, const Constants& k, Carry& d) {
    da[3] = dh * slope[3];
    Two dc = complement(keep_cell) * d.c + dh * to_cell;
    if (PEEPHOLES) dc += da[3] * k.peephole[2];
    dc = dc * unclipped;
    UNROLL for (int g = 0; g < 3; g++) da[g] = dc * slope[g];
    d.c = keep_cell * d.c + dc * to_old;
    if (PEEPHOLES) d.c += da[0] * k.peephole[0] + da[1] * k.peephole[1];
  }

  INLINE void retreat_gru(int phase, Two given, const Site& s, Carry& d) {
    if (phase + 1 < PHASES) {  // given is the gradient of r⊙h
      da[0] = given * slope[0];
      d.h += s.masked(given * reset);
      return;
    }
    da[1] = given * slope[1];
    da[2] = given * slope[2];
    d.h += given * to_old;
    if (CELL == GRU) {
      da[0] = da[2] * slope[0];
      da[3] = da[2] * reset;
    }
  }

  static INLINE void skip(const Cursor& at, const Site& s) { Backward{}.save(at, s); }

  // save replaces the record's arguments with their gradients.
  INLINE void save(const Cursor& at, const Site& s) const {
    if (s.has_cell) UNROLL for (int g = 0; g < SLOTS; g++) store(at.record + g * HIDDEN, da[g]);
    if (PROJECTED && s.has_output) store(at.record + PROJECTED_AT, d_projected);
  }
};

// Tally sums a site's share of the biases' and peepholes' gradients over time.
struct Tally {
  Two sums[SUMS];

  INLINE void add(const Backward& step) {
    UNROLL for (int g = 0; g < SLOTS; g++) sums[g] += step.da[g];
    UNROLL for (int g = SLOTS; g < SUMS; g++) sums[g] += g + 1 < SUMS ? step.da[g - SLOTS] * step.old : step.da[3] * step.new_cell;
  }

  static INLINE Two* home(const Layer& l, const Site& s, int g) {
    return reinterpret_cast<Two*>(l.sums + s.in_state(l, SUMS * HIDDEN) + g * HIDDEN);
  }

  INLINE void resume(const Layer& l, const Site& s) {
    if (s.has_cell) UNROLL for (int g = 0; g < SUMS; g++) sums[g] = *home(l, s, g);
  }

  INLINE void save(const Layer& l, const Site& s) const {
    if (s.has_cell) UNROLL for (int g = 0; g < SUMS; g++) *home(l, s, g) = sums[g];
  }
};
