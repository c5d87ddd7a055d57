// The steps of a sweep over images; see bands.cuh. The grid's x is the band and its y the image.
// The host defines Convolution0 to Convolution2, of which those past the last phase repeat it.

constexpr int PAIRS = SPAN / 2, SITES = ceil_div(PIXELS * PAIRS, THREADS);

#define EACH_SITE UNROLL for (int i = 0; i < SITES; i++)

struct Shared {
  float results[larger(Convolution0::RESULT_FLOATS, larger(Convolution1::RESULT_FLOATS, Convolution2::RESULT_FLOATS))];
  Convolution0::Memory first;
#if PHASES > 1
  Convolution1::Memory second;
#endif
#if PHASES > 2
  Convolution2::Memory third;
#endif
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host's layout differs");

// Fetched holds a site's inputs in registers, which are on their way during a convolution.
struct Fetched {
  u32 words[larger(INPUT_BYTES / 4, 1)];

  template <int N, class T>
  INLINE void fetch(int at, bool wanted, const T* from) {
    typename Word<sizeof(T) * N>::type bits = {};
    if (wanted) bits = *reinterpret_cast<const decltype(bits)*>(from);
    if constexpr (sizeof(bits) < 4) {
      words[at / 4] = bits;
    } else {
      memcpy(words + at / 4, &bits, sizeof(bits));
    }
  }

  template <int N, class T>
  INLINE Both<Wide<T>> get(int at, bool, const T*) const {
    Pack<T, N> values;
    memcpy(&values, words + at / 4, sizeof(values));
    return spread(values);
  }
};

// Band is a thread's sites in its block's band.
struct Band {
  const Sweep& l;
  Site sites[SITES];
  Cursor starts[SITES];
  Constants constants[SITES];
  Carry carries[SITES];
  Step steps[SITES];
  Fetched fetched[SITES];

  static INLINE int pixel(int i) { return min((i * THREADS + threadIdx.x) / PAIRS, PIXELS - 1); }

  INLINE explicit Band(const Sweep& l) : l(l) {
    EACH_SITE {
      const u32 index = i * THREADS + threadIdx.x;
      sites[i] = Site(l, blockIdx.y, index < PIXELS * PAIRS ? blockIdx.x * PIXELS + pixel(i) : l.batch, index % PAIRS * 2);
      starts[i] = Cursor(l, sites[i]);
      constants[i] = Constants(l, sites[i]);
      carries[i].begin(l, sites[i]);
    }
  }

  INLINE Moment moment(int i, int turn) const {
    return {l, sites[i], starts[i], constants[i], DESCENDS(0) ? l.steps - 1 - turn : turn};
  }

  INLINE void fetch(int stage, int turn) { EACH_SITE Step::fetch(stage, moment(i, turn), fetched[i]); }

  INLINE void run(int stage, int turn, int i, Two* numbers) {
    steps[i].prepare(stage, moment(i, turn), fetched[i]);
    steps[i].compute(stage, moment(i, turn), carries[i], numbers);
    steps[i].save(stage, moment(i, turn));
  }

  INLINE void lead(const Convolution0& first, int turn) {
    EACH_SITE {
      Two numbers[MOST_SEGMENTS];
      run(LEAD, turn, i, numbers);
      first.put(turn, sites[i], pixel(i), numbers);
    }
    first.send(turn);
  }

  // follow does a phase's convolution and the stage after it, which ends in the next one's operand.
  template <int PHASE, class Own, class Next>
  INLINE void follow(const Own& own, const Next& next, int turn) {
    if (PHASE == 0) fetch(SLACK, turn);
    fetch(AFTER_PRODUCT + PHASE, turn);
    if (PHASE == PHASES - 1) fetch(LEAD, turn + 1);
    own.multiply(turn);
    EACH_SITE {
      Two numbers[MOST_SEGMENTS];
      if (PHASE == 0) run(SLACK, turn, i, numbers);
      own.get(sites[i], pixel(i), numbers);
      run(AFTER_PRODUCT + PHASE, turn, i, numbers);
      if (PHASE < PHASES - 1) next.put(turn, sites[i], pixel(i), numbers);
    }
    if (PHASE < PHASES - 1) next.send(turn);
  }
};

// meet waits for the whole image. No block may write to another that has not yet started or has
// already ended.
INLINE void meet() {
  __syncthreads();
#if BLOCKS > 1
  cluster_meet();
#endif
}

KERNEL __launch_bounds__(THREADS, 1) sweep(const GRID_CONSTANT Sweep l) {
  await_inputs();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
  Band band(l);
  band.fetch(LEAD, 0);
  const Convolution0 first(shared.first, shared.results, l);
#if PHASES > 1
  const Convolution1 second(shared.second, shared.results, l);
#endif
#if PHASES > 2
  const Convolution2 third(shared.third, shared.results, l);
#endif
  meet();
  ROLLED for (int turn = 0; turn < l.steps; turn++) {
    band.lead(first, turn);
#if PHASES == 1
    band.follow<0>(first, first, turn);
#elif PHASES == 2
    band.follow<0>(first, second, turn);
    band.follow<1>(second, first, turn);
#else
    band.follow<0>(first, second, turn);
    band.follow<1>(second, third, turn);
    band.follow<2>(third, first, turn);
#endif
  }
  EACH_SITE band.carries[i].end(l, band.sites[i]);
  meet();
}
