// What the kernels share in which a team of four warps has 64 channels of a convolution's result.

constexpr int TEAM = 128, COLUMNS = 64;  // the threads that share a product, and its channels
constexpr int PIECES = sizeof(T) / 2;    // the chunks of 16 bytes that eight elements fill

typedef Raw<T, 8> Eight;

struct Place {
  u32 at;
  bool present;
};

// Channels keeps what a loop computes for each, in shared memory. A thread needs the eight of one chunk.
template <class Loop, int CHUNKS> struct Channels {
  typename Loop::Channel all[8][CHUNKS];

  INLINE void set(const Loop& loop, int c, I first, I count, float sample = 0) {
    if (Loop::PRESENT && c < 8 * CHUNKS) all[c % 8][c / 8] = loop.channel(min(first + c, count - 1), sample);
  }

  INLINE void get(typename Loop::Channel (&eight)[8]) const {
#pragma unroll
    for (int j = 0; j < 8 && Loop::PRESENT; j++) eight[j] = all[j][threadIdx.x % CHUNKS];
  }
};
