// A thread for each row of a scan that has no product. A thread takes RUN steps at a time,
// and meanwhile loads the inputs of its next run.
//
// If the recurrence is affine, a block's CHUNKS warps share 32 rows and take neighbouring
// runs. Each first finds what its run does to any state. From those maps all work out the
// state that they start from. The host defines LINEAR, the states that take part, and SUMS,
// those that only add something up.

#define EACH_STEP UNROLL for (int i = 0; i < RUN; i++)

#if CHUNKS > 1
#define EACH_STATE(name) UNROLL for (int name = 0; name < LINEAR; name++)

// Affine maps a state s to slopes·s + offsets.
struct Affine {
  float slopes[LINEAR][LINEAR], offsets[LINEAR];

  INLINE void apply(float (&state)[LINEAR]) const {
    float next[LINEAR];
    EACH_STATE(of) {
      next[of] = offsets[of];
      EACH_STATE(by) next[of] += slopes[of][by] * state[by];
    }
    EACH_STATE(of) state[of] = next[of];
  }
};

// map_of returns what the first count steps of a run do.
INLINE Affine map_of(const Constants& k, Step (&steps)[RUN], int count) {
  Affine map = {};
  State from_zero = {};
  EACH_STATE(of) map.slopes[of][of] = 1;
  EACH_STEP if (i < count) {
    Affine step = {};
    steps[i].advance(k, from_zero);
    steps[i].slopes(k, step.slopes);
    EACH_STATE(by) {
      float column[LINEAR];
      EACH_STATE(of) column[of] = map.slopes[of][by];
      step.apply(column);
      EACH_STATE(of) map.slopes[of][by] = column[of];
    }
  }
  EACH_STATE(of) map.offsets[of] = from_zero.linear(of);
  return map;
}

// Chunks carries the state across a block's warps.
struct Chunks {
  float carried[LINEAR];
  int round = 0;

  INLINE explicit Chunks(State& state) {
    EACH_STATE(of) carried[of] = state.linear(of);
    UNROLL for (int i = 0; i < SUMS; i++) if (threadIdx.y > 0) state.sum(i) = 0;
  }

  // enter sets the state to what it is before this warp's run.
  INLINE void enter(const Affine& own, State& state) {
    __shared__ Affine maps[2][CHUNKS][32];
    auto& all = maps[round++ % 2];
    all[threadIdx.y][threadIdx.x] = own;
    __syncthreads();
    UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) {
      EACH_STATE(of) if (chunk == threadIdx.y) state.linear(of) = carried[of];
      all[chunk][threadIdx.x].apply(carried);
    }
  }

  // finish gives the first warp the last state.
  INLINE void finish(State& state) {
    __shared__ float sums[CHUNKS][32];
    EACH_STATE(of) state.linear(of) = carried[of];
    UNROLL for (int i = 0; i < SUMS; i++) {
      sums[threadIdx.y][threadIdx.x] = state.sum(i);
      __syncthreads();
      UNROLL for (int chunk = 1; chunk < CHUNKS; chunk++) state.sum(i) += sums[chunk][threadIdx.x];
      __syncthreads();
    }
  }
};
#endif

KERNEL __launch_bounds__(THREADS) sweep(const GRID_CONSTANT Scan scan) {
  await_inputs();
  const u32 row = blockIdx.x * blockDim.x + threadIdx.x;
  const bool real = row < scan.batch;
  const Cursor at(scan, real ? row : 0);
  const int steps = scan.steps, own = CHUNKS > 1 ? threadIdx.y * RUN : 0;
  Inputs coming[RUN];
  EACH_STEP coming[i].load(at, own + i);
  const Constants k(at);
  State state;
  state.begin(at);
#if CHUNKS > 1
  Chunks chunks(state);
#endif
  ROLLED for (int first = 0; first < steps; first += CHUNKS * RUN) {
    const int turn = first + own;
    Step run[RUN];
    EACH_STEP run[i].prepare(k, coming[i]);
    EACH_STEP coming[i].load(at, turn + CHUNKS * RUN + i);
#if CHUNKS > 1
    chunks.enter(map_of(k, run, steps - turn), state);
#endif
    EACH_STEP if (turn + i < steps) {
      run[i].advance(k, state);
      if (real) run[i].save(k, at, turn + i);
    }
  }
#if CHUNKS > 1
  chunks.finish(state);
#endif
  if (real && threadIdx.y == 0) state.end(at);
}
