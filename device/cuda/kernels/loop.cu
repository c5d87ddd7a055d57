// The kernel that runs before a loop and after each of its iterations. It moves
// elements and states, counts, and says whether the loop goes on.

extern "C" __device__ void cudaGraphSetConditional(u64 condition, u32 value);

// A move copies from + n*from_stride to to + n*to_stride. For a move that feeds
// an iteration n is that iteration; otherwise it is the one that has just ended.
struct Move {
  u64 from, to;
  i64 from_stride, to_stride;
  u64 bytes, feeds;
};

struct Moves { Move at[MOVES]; };

// Counters lie in the loop's workspace.
struct Counters {
  i64 iteration;
  u32 blocks_done;
};

struct Control {
  u64 condition;            // 0 unless this launch is the last of its turn
  const volatile u8* go_on; // may be null
  const volatile u8* stop;  // in host memory; may be null
  Counters* counters;
  i64 times;
  u64 before; // whether the loop is yet to start
};

template <class T> INLINE void copy_as(u64 to, u64 from, u64 bytes) {
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < bytes / sizeof(T); i += (u64)gridDim.x * blockDim.x) {
    ((T*)to)[i] = ((const T*)from)[i];
  }
}

// Reading host memory is slow, so only some iterations do.
constexpr int STOP_PERIOD = 64;

KERNEL advance(const GRID_CONSTANT Moves moves, const GRID_CONSTANT Control control) {
  await_inputs();
  i64 next = control.before ? 0 : control.counters->iteration + 1;
  const Move& m = moves.at[blockIdx.y];
  if (!m.feeds || next < control.times) {
    i64 n = m.feeds ? next : next - 1;
    u64 from = m.from + n * m.from_stride;
    u64 to = m.to + n * m.to_stride;
    u64 alignment = from | to | m.bytes;
    if (alignment % 16 == 0) copy_as<Pack<u32, 4>>(to, from, m.bytes);
    else if (alignment % 4 == 0) copy_as<u32>(to, from, m.bytes);
    else copy_as<u8>(to, from, m.bytes);
  }
  if (!control.condition) return;

  // The block that ends last knows that all others have read the counter and
  // written the states. Before the loop neither matters.
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  u32 blocks = gridDim.x * gridDim.y;
  bool last = control.before ? blockIdx.x + blockIdx.y == 0 : atomicAdd(&control.counters->blocks_done, 1) == blocks - 1;
  if (!last) return;
  __threadfence();
  *control.counters = {next, 0};
  bool stopped = control.stop && next % STOP_PERIOD == 0 && *control.stop;
  bool wanted = !control.go_on || *control.go_on;
  cudaGraphSetConditional(control.condition, next < control.times && wanted && !stopped);
}
