// What the code that is generated for tiles.cu is written in.

constexpr int ROW_THREADS = DOWN * ACROSS;

// Seat is a thread's place: its row within the block, and its lane within the row.
struct Seat {
  const int row = ROWS > 1 ? threadIdx.x / ROW_THREADS : 0, lane = threadIdx.x % ROW_THREADS;
  const int down = lane / ACROSS, across = lane % ACROSS;
  const bool real;
  const Cursor at;

  INLINE explicit Seat(const Scan& scan)
      : real(ROWS == 1 || blockIdx.x * ROWS + row < scan.batch), at(scan, real ? blockIdx.y * scan.batch + blockIdx.x * ROWS + row : 0) {}
};

// meet waits for the threads of a row.
INLINE void meet() {
  if constexpr (ROW_THREADS > 32) {
    __syncthreads();
  } else {
    __syncwarp();
  }
}

// Share is a thread's n-th of the PIECES pieces that an input has at each step of a run, which
// THREADS threads share out. If they are more than the pieces, they take several steps at once.
template <int PIECES, int THREADS>
struct Share {
  static constexpr int STEPS = larger(THREADS / PIECES, 1), ROUNDS = ceil_div(PIECES, THREADS);
  static constexpr int COUNT = ceil_div(RUN, STEPS) * ROUNDS;
  int step, piece;
  bool valid;

  INLINE Share(int n, u32 thread) {
    const int ahead = PIECES < THREADS ? thread / PIECES : 0;
    step = n / ROUNDS * STEPS + ahead;
    piece = n % ROUNDS * THREADS + thread - ahead * PIECES;
    const bool whole = n % ROUNDS < PIECES / THREADS || THREADS % PIECES == 0;
    valid = (whole || ahead < STEPS && piece < PIECES) && (RUN % STEPS == 0 || step < RUN);
  }
};

#define EACH_PIECE(pieces, threads, thread) \
  UNROLL for (int n = 0; n < Share<pieces, threads>::COUNT; n++) if (const Share<pieces, threads> own(n, thread); own.valid)
