// What the code of package sweep builds on. LANES work-items share a row, and a work-group
// has THREADS/LANES rows.

typedef struct { i32 first, end, steps; } Span;  // of the turns in one launch

#define SLOTS (THREADS / LANES)

// KEEP declares a vector of the row's, and MEET lets its lanes see each other's writes.
#define KEEP(type, name, size) local type name##_rows[SLOTS][size]; local type* const name = name##_rows[slot]
#define MEET() barrier(CLK_LOCAL_MEM_FENCE)

// STRIDE visits every so many of some points, from a first that is less than the step. All
// lanes go round equally often, so that a compiler can unroll it.
#define STRIDE(i, first, step, points)                                                \
  for (int i##_base = 0, i = first; i##_base < (points); i##_base += step, i += step) \
    if ((points) % step == 0 || i < (points))

// EACH shares some points among the lanes.
#define EACH(i, points) STRIDE(i, lane, LANES, points)

// WEIGH adds to four sums the products of some of a vector's elements k with packed weights.
// Every other turn goes backwards, and so starts on the weights that are still in the cache.
#define WEIGH(T, W, sums, weights, row_length, first, step, inputs, element)               \
  _Pragma("unroll 8") STRIDE(n, first, step, inputs) {                                     \
    const int k = turn % 2 == 0 ? n : inputs - 1 - n;                                      \
    const PACKED(Pack, T, 4) w = PACKED(load, T, 4)(weights + k * row_length);             \
    const W x = element;                                                                   \
    UNROLLED for (int j = 0; j < 4; j++) sums[j] = fma(x, OF(widen, T)(w.at[j]), sums[j]); \
  }
