// A step of the cells for kernels that keep their states in global memory, and so take any number of rows.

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

// Kept is what a row needs from one update to the next. keptBytes in Go mirrors it.
struct Kept {
  Columns<Carry> carries;
  Columns<Live> lives;
};

// Reader reads a step's inputs when they are wanted.
struct Reader {
  template <int N, class T>
  INLINE Both<Wide<T>> get(int, bool wanted, const T* from) {
    return read<N>(wanted, from);
  }
};

// update follows a phase's product, whose results it has from receive(numbers), and gives the next
// one's operands to send(place, numbers). Turn -1 prepares the first.
template <class Receive, class Send>
INLINE void update(const Sweep& l, const Site& s, Kept& kept, int turn, int phase, Receive receive, Send send) {
  const Constants constants(l, s);
  const Cursor start(l, s);
  const auto moment = [&](int turn) { return Moment{l, s, start, constants, DESCENDS(s.group) ? l.steps - 1 - turn : turn}; };
  const int next = (phase + 1) % PHASES;
  const bool leads = next == 0 && turn + 1 < l.steps;
  Reader reader;
  Two numbers[MOST_SEGMENTS] = {};
  Carry carry;
  Live live = {};
  Step step, coming;

  // All reads come first, since none could pass a write.
  if (turn < 0) {
    carry.begin(l, s);
  } else {
    carry = kept.carries.get(s.unit);
    live = kept.lives.get(s.unit);
  }
  if (next == 0) {
    coming.prepare(LEAD, moment(turn + 1), reader);
    coming.prepare(SLACK, moment(turn + 1), reader);
  }
  if (turn >= 0) {
    step.resume(AFTER_PRODUCT + phase, live);
    step.prepare(AFTER_PRODUCT + phase, moment(turn), reader);
    receive(numbers);
    step.compute(AFTER_PRODUCT + phase, moment(turn), carry, numbers);
    step.save(AFTER_PRODUCT + phase, moment(turn));
  }
  if (leads) {
    coming.compute(LEAD, moment(turn + 1), carry, numbers);
    coming.save(LEAD, moment(turn + 1));
    coming.compute(SLACK, moment(turn + 1), carry, numbers);
    coming.save(SLACK, moment(turn + 1));
    coming.suspend(AFTER_PRODUCT, live);
  } else if (next == 0) {
    carry.end(l, s);
    return;
  } else {
    step.suspend(AFTER_PRODUCT + next, live);
  }
  EACH_SEGMENT(factor(next).operands) {
    const Segment at = operand_segment(next, g);
    if (s.fits(at.width)) send(at.offset + s.unit, numbers[g]);
  }
  kept.lives.set(s.unit, live);
  kept.carries.set(s.unit, carry);
}
