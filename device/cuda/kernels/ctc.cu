// Connectionist temporal classification, in logarithms and in double precision
// whatever T is: a long sequence's sums would drown a float's last bits.

struct Problem {
  const T* log_probs;  // [steps, batch, classes]
  const i32 *targets, *input_lengths, *target_lengths;
  double* paths;  // [batch, steps+2, 2*longest+1]
  i64 steps, batch, classes, longest, blank;
};

// Row is one sequence. Its states are the target's labels with blanks between
// and around them.
struct Row {
  const Problem& p;
  i64 b;
  int length, states;

  INLINE Row(const Problem& p, i64 b)
      : p(p), b(b), length(min(max((i64)p.input_lengths[b], 0ll), p.steps)),
        states(2 * min(max((i64)p.target_lengths[b], 0ll), p.longest) + 1) {}
  INLINE i64 label(int s) const { return s % 2 ? min(max((i64)p.targets[b * p.longest + s / 2], 0ll), p.classes - 1) : p.blank; }
  INLINE bool skips_to(int s) const { return s % 2 && s >= 2 && s < states && label(s) != label(s - 2); }
  INLINE i64 at(i64 t) const { return (t * p.batch + b) * p.classes; }
  INLINE double emission(int t, int s) const { return p.log_probs[at(t) + label(s)]; }
  INLINE double* paths(i64 t) const { return p.paths + (b * (p.steps + 2) + t) * (2 * p.longest + 1); }
};

#define NEVER (-(double)INF)

INLINE double log_add(double a, double b, double c = NEVER) {
  const double largest = Max(a, Max(b, c));
  return largest == NEVER ? NEVER : largest + log(exp(a - largest) + exp(b - largest) + exp(c - largest));
}

// A block takes a row. With gradient set it leaves in paths the probability of
// being in each state at each step.
KERNEL ctc(const GRID_CONSTANT Problem p, T* losses, bool gradient) {
  await_inputs();
  const Row row(p, blockIdx.x);
  for (int t = 0; t < row.length; t++) {
    const double* before = row.paths(t - 1);
    for (int s = threadIdx.x; s < row.states; s += blockDim.x)
      row.paths(t)[s] = row.emission(t, s) + (t == 0 ? (s < 2 ? 0 : NEVER)
          : log_add(before[s], s > 0 ? before[s - 1] : NEVER, row.skips_to(s) ? before[s - 2] : NEVER));
    __syncthreads();
  }
  const double* end = row.paths(row.length - 1) + row.states;
  const double total = row.length == 0 ? (row.states == 1 ? 0 : NEVER) : log_add(end[-1], row.states > 1 ? end[-2] : NEVER);
  if (threadIdx.x == 0) losses[row.b] = -total;

  // The two spare steps hold, in turn, the ways to finish from each state.
  for (int t = row.length - 1; t >= 0 && gradient; t--) {
    __syncthreads();
    const double* after = row.paths(p.steps + (t + 1) % 2);
    for (int s = threadIdx.x; s < row.states; s += blockDim.x) {
      const double rest = t == row.length - 1 ? (s >= row.states - 2 ? 0 : NEVER)
          : log_add(after[s], s + 1 < row.states ? after[s + 1] : NEVER, row.skips_to(s + 2) ? after[s + 2] : NEVER);
      row.paths(p.steps + t % 2)[s] = rest + row.emission(t, s);
      row.paths(t)[s] = total == NEVER ? 0 : exp(row.paths(t)[s] + rest - total);
    }
  }
}

// A thread takes one log-probability, and sums over the states that emit it.
KERNEL ctc_gradient(const GRID_CONSTANT Problem p, T* gradient) {
  const i64 index = thread_index<i64>(), c = index % p.classes, t = index / p.classes / p.batch;
  await_inputs();
  if (t >= p.steps) return;
  const Row row(p, index / p.classes % p.batch);
  double sum = 0;
  for (int s = c != p.blank; s < row.states && t < row.length; s += 1 + (c != p.blank))
    if (row.label(s) == c) sum -= row.paths(t)[s];
  gradient[index] = sum;
}
