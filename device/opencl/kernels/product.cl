// Matrix products and convolutions, as products of matrices whose elements lie scattered in
// the operands; view.go says where. Elements are stored as T and summed in W. With DEPTH, a
// work-group makes A_TILE by B_TILE results, and a work-item A_OWN by B_OWN of them.

#pragma OPENCL FP_CONTRACT ON

#define SINGLE 0
#define PIXELS 1
#define TAPS 2

typedef struct {
  Divisor extents[RANK];
  I strides[RANK + 1], moves[RANK];
} Axis;

typedef struct {
  Axis outer, depth;
  I start, batch_stride, corner[RANK], image[RANK];
} Matrix;

typedef struct {
  Matrix A, B, C;
  Divisor batch, m, n, down, across;
  I k, depth, splits, relu;  // depth is that of one split
} Product;

#define OPERANDS TENSOR(A), TENSOR(B), TENSOR(C), TENSOR(bias), TENSOR(residual), TENSOR(partials), const Product p

// Place is what one of an element's two indices adds to its offset, and to its place in an image.
typedef struct { I offset, at[RANK]; } Place;

typedef PACKED(Pack, T, V) Vector;

INLINE Place locate(const int kind, const Axis axis, I index) {
  Place place = {0, {0}};
  UNROLLED for (int d = RANK; d >= 0; d--) {
    if (kind == SINGLE && d > 0) continue;
    const I digit = d > 0 ? peel(index, axis.extents[d > 0 ? d - 1 : 0]) : index;
    const int spatial = kind == PIXELS ? d - 1 : d;
    place.offset += digit * axis.strides[d];
    if (kind != SINGLE && 0 <= spatial && spatial < RANK) place.at[spatial] = digit * axis.moves[spatial];
  }
  return place;
}

// outer_place is locate for an outer index, with all that does not depend on the depth.
INLINE Place outer_place(const int kind, const Matrix matrix, I batch, I index) {
  Place place = locate(kind, matrix.outer, index);
  place.offset += matrix.start + batch * matrix.batch_stride;
  UNROLLED for (int d = 0; d < RANK; d++) place.at[d] += matrix.corner[d];
  return place;
}

INLINE Vector fetch(const global T* data, const bool windowed, const Matrix matrix, Place outer, Place depth, bool wanted) {
  UNROLLED for (int d = 0; d < RANK; d++) {
    const I at = outer.at[d] + depth.at[d];
    if (windowed) wanted &= (0 <= at) & (at < matrix.image[d]);
  }
  Vector x = {{0}};
  if (wanted) x = PACKED(load, T, V)(data + (outer.offset + depth.offset));
  return x;
}
#define FETCH(X, outer, depth, wanted) fetch(AT(T, X), X##_OUTER == PIXELS || X##_DEPTH == PIXELS, p.X, outer, depth, wanted)

// FINISH stores width results, the sums at j, from a column of a row that starts at an offset.
#define FINISH(width, offset, batch, column, sum)                                                      \
  {                                                                                                    \
    PACKED(Pack, T, width) y, shift = {{0}}, addend = {{0}};                                           \
    if (PRESENT(bias)) shift = PACKED(load, T, width)(AT(T, bias) + (batch * bias_stride + column));   \
    if (PRESENT(residual)) addend = PACKED(load, T, width)(AT(T, residual) + (offset + column));       \
    UNROLLED for (int j = 0; j < width; j++) {                                                         \
      const W total = sum + OF(widen, T)(shift.at[j]) + OF(widen, T)(addend.at[j]);                    \
      y.at[j] = OF(narrow, T)(p.relu ? OF(ReLU, W)(total) : total);                                    \
    }                                                                                                  \
    PACKED(store, T, width)(AT(T, C) + (offset + column), y);                                          \
  }
// A convolution's groups have a bias each, and a batch of matrices has one for all.
#define bias_stride (A_OUTER == PIXELS ? p.n.value : 0)

// The partial sums are [splits, m, batch, n].
#define RESULTS (p.m.value * p.batch.value * p.n.value)

KERNEL add_splits(OPERANDS) {
  const I index = get_global_id(0);
  if (index >= RESULTS) return;
  OF(Running, W) fold = OF(running, W)(0);
#pragma unroll 8
  for (I split = 0; split < p.splits; split++) fold = OF(add_minding_errors, W)(fold, AT(W, partials)[split * RESULTS + index]);
  I row = index;
  const I column = peel(row, p.n), batch = peel(row, p.batch);
  const I offset = outer_place(C_OUTER, p.C, batch, row).offset;
  FINISH(1, offset, batch, column, fold.total)
}

#ifndef DEPTH

KERNEL product(OPERANDS) {
  const I index = get_global_id(0);
  if (index >= RESULTS * p.splits) return;
  I split = index;
  const I column = peel(split, p.n), batch = peel(split, p.batch), row = peel(split, p.m);
  const Place a_outer = outer_place(A_OUTER, p.A, batch, row), b_outer = outer_place(B_OUTER, p.B, batch, column);
  const I end = min(p.k, (split + 1) * p.depth);
  W sum = 0;
  for (I k = split * p.depth; k < end; k++) {
    const Vector a = FETCH(A, a_outer, locate(A_DEPTH, p.A.depth, k), true);
    const Vector b = FETCH(B, b_outer, locate(B_DEPTH, p.B.depth, k), true);
    sum += OF(widen, T)(a.at[0]) * OF(widen, T)(b.at[0]);
  }
  if (p.splits > 1) {
    AT(W, partials)[index] = sum;
  } else {
    const I offset = outer_place(C_OUTER, p.C, batch, row).offset;
    FINISH(1, offset, batch, column, sum)
  }
}

#else

typedef PASTE(W, 4) Quad;
typedef union { Quad whole; W at[4]; } Four;

// A slice of a factor is DEPTH rows in local memory. Each work-item brings LOADS vectors of
// it, all at one depth, and its neighbours bring their neighbours in memory.
#define ROW(X) (X##_TILE / 4 + 1)  // in quads; the padding spreads a column over the banks
#define LOADS(X) (X##_TILE * DEPTH / V / THREADS)
#define ABREAST(X) (X##_ALONG_DEPTH ? DEPTH / V : THREADS / DEPTH)
#define MY_DEPTH(X) (X##_ALONG_DEPTH ? thread % ABREAST(X) * V : thread / ABREAST(X))
#define MY_OUTER(X, load) \
  (X##_ALONG_DEPTH ? thread / ABREAST(X) + load * (THREADS / ABREAST(X)) : (thread % ABREAST(X) + load * ABREAST(X)) * V)
#define EACH_LOAD(X) UNROLLED for (int load = 0; load < LOADS(X); load++)

// Rows past a matrix's end repeat its first, and their results are not stored.
#define PREPARE(X, first, extent)                                               \
  local Quad X##_slices[2][DEPTH][ROW(X)];                                      \
  Vector X##_ahead[LOADS(X)];                                                   \
  Place X##_places[LOADS(X)];                                                   \
  EACH_LOAD(X) {                                                                \
    const I outer = first + MY_OUTER(X, load);                                  \
    X##_places[load] = outer_place(X##_OUTER, p.X, batch, outer < extent ? outer : 0); \
  }
#define FETCH_SLICE(X, from)                                                    \
  {                                                                             \
    const I my_depth = from + MY_DEPTH(X);                                      \
    const Place along = locate(X##_DEPTH, p.X.depth, my_depth);                 \
    EACH_LOAD(X) X##_ahead[load] = FETCH(X, X##_places[load], along, my_depth < end); \
  }
#define SHARE_SLICE(X, turn)                                                    \
  EACH_LOAD(X) {                                                                \
    local W* to = (local W*)X##_slices[turn][MY_DEPTH(X)] + MY_OUTER(X, load);  \
    Four four;                                                                  \
    UNROLLED for (int j = 0; j < V; j++) four.at[j] = OF(widen, T)(X##_ahead[load].at[j]); \
    if (!X##_ALONG_DEPTH && V == 4) *(local Quad*)to = four.whole;              \
    else UNROLLED for (int j = 0; j < V; j++) to[X##_ALONG_DEPTH ? j * ROW(X) * 4 : j] = four.at[j]; \
  }

// A work-item owns quads of rows and of columns that lie so many quads apart.
#define APART(X) (X##_TILE / X##_OWN)

KERNEL product(OPERANDS) {
  const int thread = get_local_id(0), y = thread / APART(B), x = thread % APART(B);
  I split = GROUP;
  const I left = peel(split, p.across) * B_TILE, top = peel(split, p.down) * A_TILE, batch = peel(split, p.batch);
  const I begin = split * p.depth, end = min(p.k, begin + p.depth);
  PREPARE(A, top, p.m.value)
  PREPARE(B, left, p.n.value)

  W sums[A_OWN][B_OWN];
  UNROLLED for (int i = 0; i < A_OWN * B_OWN; i++) sums[i / B_OWN][i % B_OWN] = 0;
  FETCH_SLICE(A, begin)
  FETCH_SLICE(B, begin)
  int turn = 0;
  I k = begin;
  do {  // PoCL miscompiles some barriers that might not be reached
    SHARE_SLICE(A, turn)
    SHARE_SLICE(B, turn)
    barrier(CLK_LOCAL_MEM_FENCE);
    FETCH_SLICE(A, k + DEPTH)
    FETCH_SLICE(B, k + DEPTH)
    UNROLLED for (int d = 0; d < DEPTH; d++) {
      Four a[A_OWN / 4], b[B_OWN / 4];
      UNROLLED for (int i = 0; i < A_OWN / 4; i++) a[i].whole = A_slices[turn][d][y + i * APART(A)];
      UNROLLED for (int j = 0; j < B_OWN / 4; j++) b[j].whole = B_slices[turn][d][x + j * APART(B)];
      UNROLLED for (int i = 0; i < A_OWN; i++)
        UNROLLED for (int j = 0; j < B_OWN; j++) sums[i][j] += a[i / 4].at[i % 4] * b[j / 4].at[j % 4];
    }
    turn ^= 1;
    k += DEPTH;
  } while (k < end);

  UNROLLED for (int i = 0; i < A_OWN; i++) {
    const I row = top + (y + i / 4 * APART(A)) * 4 + i % 4;
    const I offset = outer_place(C_OUTER, p.C, batch, row).offset;
    UNROLLED for (int first = 0; first < B_OWN; first += V) {
      const I column = left + (x + first / 4 * APART(B)) * 4 + first % 4;
      if (row >= p.m.value || column >= p.n.value) continue;
      if (p.splits > 1) {
        PACKED(Pack, W, V) part;
        UNROLLED for (int j = 0; j < V; j++) part.at[j] = sums[i][first + j];
        PACKED(store, W, V)(AT(W, partials) + (split * RESULTS + (row * p.batch.value + batch) * p.n.value + column), part);
      } else {
        FINISH(V, offset, batch, column, sums[i][first + j])
      }
    }
  }
}

#endif
