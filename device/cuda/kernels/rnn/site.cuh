// What a generated Step is written in: a sweep's tensors, and a thread's place in them.
//
// The host defines SPAN, the units of a row, STREAMS, PHASES, LENGTHS, and
// DESCENDS(group). See internal/rnn.

// Stream mirrors streamArgs in Go. Its strides are in bytes.
struct Stream {
  char* base;  // if null, a state starts as zeros or is not wanted, and a vector is zeros
  i64 group;
  u32 step;
  u32 wide;  // whether a state is float32 whatever its type, as between two windows
};

// Sweep mirrors sweepArgs in Go. A group is a direction or a head, with weights of its own.
struct Sweep {
  const int* lengths;
  char* scratch;
  int origin;  // the time of the first step, if a launch runs only a window of the sequence
  int steps, batch;
  int settled;  // whether the weights were final before the kernel ahead started
  Stream streams[STREAMS];
};

INLINE int length_of(const Sweep& l, int row) { return LENGTHS ? min(max(l.lengths[row], l.origin) - l.origin, l.steps) : l.steps; }

// Site is a pair of units in one row. It may lie past the end of the batch or of the units.
struct Site {
  int group, row, unit, length;
  bool real;

  Site() = default;
  INLINE Site(const Sweep& l, int group, int row, int unit) : group(group), row(row), unit(unit), real(row < l.batch && unit < SPAN) {
    length = real ? length_of(l, row) : 0;
  }

  // fits reports whether the site is within a segment. One of width 0 is the same for all units.
  INLINE bool fits(int width) const { return width == 0 || width == SPAN || unit < width; }
  INLINE bool has(int width) const { return real && fits(width); }
  INLINE bool writes(int width) const { return width == 0 ? real && unit == 0 : has(width); }
  INLINE bool runs(int t) const { return u32(t) < u32(length); }

  // first returns the site's element of a stream's rows, which are pitch elements apart.
  template <class T>
  INLINE T* first(const Stream& s, int pitch, bool each_unit) const {
    return reinterpret_cast<T*>(s.base + group * s.group) + i64(row) * pitch + (each_unit ? unit : 0);
  }
};

// later moves on by t steps in one instruction, where the compiler would keep many 64-bit strides.
template <class T>
INLINE T* later(T* p, const Stream& s, int t) {
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(p) : "r"(t), "r"(s.step));
  __builtin_assume(__isGlobal(p));
  return p;
}

// Both is a register for each unit of a pair.
template <class T>
struct alignas(8) Both {
  T at[2];
};

#define EACH_UNIT UNROLL for (int j = 0; j < 2; j++)

template <class T, int N>
INLINE Both<Wide<T>> spread(Pack<T, N> p) {
  return {{widen(p.at[0]), widen(p.at[N - 1])}};
}

// read and write move N numbers: a pair's two, or the one that all units share.
template <int N, class T>
INLINE Both<Wide<T>> read(bool wanted, const T* p) {
  return wanted ? spread(load<N>(p)) : Both<Wide<T>>{};
}

template <int N, class T>
INLINE void write(bool wanted, T* p, Both<Wide<T>> v) {
  Pack<T, N> packed;
  UNROLL for (int j = 0; j < N; j++) packed.at[j] = narrow<T>(v.at[j]);
  if (wanted) store(p, packed);
}

template <int N, class T>
INLINE Both<Wide<T>> read_state(const Site& s, const Stream& from, int pitch, int offset, int width) {
  const bool wanted = from.base && s.has(width);
  if (from.wide) return read<N>(wanted, s.first<Wide<T>>(from, pitch, N == 2) + offset);
  return read<N>(wanted, s.first<T>(from, pitch, N == 2) + offset);
}

template <int N, class T>
INLINE void write_state(const Site& s, const Stream& to, int pitch, int offset, int width, Both<Wide<T>> v) {
  const bool wanted = to.base && s.writes(width);
  write<N>(wanted && to.wide, s.first<Wide<T>>(to, pitch, N == 2) + offset, v);
  write<N>(wanted && !to.wide, s.first<T>(to, pitch, N == 2) + offset, v);
}

template <class T>
INLINE Both<T> choose(bool first, Both<T> a, Both<T> b) {
  return {{first ? a.at[0] : b.at[0], first ? a.at[1] : b.at[1]}};
}

template <class T>
INLINE Both<T> only_if(bool wanted, Both<T> a) {
  return choose(wanted, a, Both<T>{});
}

// Past a row's length its states stay, and it stores zeros.
template <class T>
INLINE Both<T> if_running(const Site& s, int t, Both<T> fresh, Both<T> idle = {}) {
  return choose(!LENGTHS || s.runs(t), fresh, idle);
}

INLINE Both<float> from_product(Two v) { return {{v.x, v.y}}; }

// as_operand zeroes what zero weights may multiply: padding, and what another phase left there.
INLINE Two as_operand(const Site& s, int t, int width, Both<float> v) {
  const bool kept = (width == PADDED_SPAN || s.unit < width) && (!LENGTHS || PHASES == 1 || s.runs(t));
  return choose(kept, {v.at[0], v.at[1]}, both(0));
}

// settle keeps the compiler from putting off the computing of v until its use.
INLINE void settle(Both<float>& v) { asm volatile("" : "+f"(v.at[0]), "+f"(v.at[1])); }

// A step has stages. The first computes what the first product needs, the second
// the rest of what waits for no product, and each further one follows a product.
enum { LEAD, SLACK, AFTER_PRODUCT };
constexpr int STAGES = AFTER_PRODUCT + PHASES;

// Segment is the part of a product's inputs or outputs that belongs to one register.
struct Segment {
  int offset, width;
};

// The bound is a constant, or the compiler would unroll the loop before it knows the phase.
#define EACH_SEGMENT(count) UNROLL for (int g = 0; g < MOST_SEGMENTS; g++) if (g < count)

// Factor is the matrix of a phase.
struct Factor {
  int stream, offset;
  int input_stride, output_stride;
  int operands, results;  // the numbers of segments
  bool aligned;           // whether whole pieces can be read at once

  INLINE const Element* in(const Sweep& l, int group) const {
    return reinterpret_cast<const Element*>(l.streams[stream].base + group * l.streams[stream].group) + offset;
  }
};
