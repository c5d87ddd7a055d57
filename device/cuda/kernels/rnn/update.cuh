// A step of the cells, for kernels that read its inputs from global memory as they go.

// Reader reads a step's inputs when they are wanted.
struct Reader {
  template <int N, class T>
  INLINE Both<Wide<T>> get(int, bool wanted, const T* from) {
    return read<N>(wanted, from);
  }
};

INLINE int time_of(const Sweep& l, const Site& s, int turn) { return DESCENDS(s.group) ? l.steps - 1 - turn : turn; }

// update follows a phase's product, whose results it has from receive(numbers), and gives the next
// one's operands to send(place, numbers). Turn -1 prepares the first. Carry and live go from one update to the next.
template <class Receive, class Send>
INLINE void update(const Sweep& l, const Site& s, Carry& carry, Live& live, int turn, int phase, Receive receive, Send send) {
  const Constants constants(l, s);
  const Cursor start(l, s);
  const auto moment = [&](int turn) { return Moment{l, s, start, constants, time_of(l, s, turn)}; };
  const int next = (phase + 1) % PHASES;
  const bool leads = next == 0 && turn + 1 < l.steps;
  Reader reader;
  Two numbers[MOST_SEGMENTS] = {};
  Step step, coming;

  // All reads come first, since none could pass a write.
  if (turn < 0) carry.begin(l, s);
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
}
