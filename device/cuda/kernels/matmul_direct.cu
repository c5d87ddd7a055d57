// A matrix product without tensor cores or a library: exact, for any shape,
// and what faster kernels are checked against.

constexpr int TILE = 16;

struct Extents { I m, n, k; };
struct Strides { I matrix, row; };

// stage copies a tile of a matrix, with neighbouring threads along its rows in
// memory. What lies outside is zero.
template <bool TRANSPOSED>
INLINE void stage(Wide<T> (&tile)[TILE][TILE + 1], const T* matrix, I stride, I rows, I columns, I top, I left) {
  const int fast = threadIdx.x % TILE, slow = threadIdx.x / TILE;
  const int r = TRANSPOSED ? fast : slow, c = TRANSPOSED ? slow : fast;
  const I row = top + r, column = left + c;
  tile[r][c] = row < rows && column < columns ? widen(matrix[TRANSPOSED ? column * stride + row : row * stride + column]) : 0;
}

KERNEL matmul(const T* a, const T* b, T* out, const T* bias, const T* residual, bool relu, Extents e,
              Strides in_a, Strides in_b, Divisor<I> down, Divisor<I> across) {
  __shared__ Wide<T> a_tile[TILE][TILE + 1], b_tile[TILE][TILE + 1];
  I batch = blockIdx.x;
  const I left = peel(batch, across) * TILE, top = peel(batch, down) * TILE;
  const int r = threadIdx.x / TILE, c = threadIdx.x % TILE;
  await_inputs();

  Wide<T> sum = 0;
  for (I k = 0; k < e.k; k += TILE) {
    stage<TRANS_A>(a_tile, a + batch * in_a.matrix, in_a.row, e.m, e.k, top, k);
    stage<TRANS_B>(b_tile, b + batch * in_b.matrix, in_b.row, e.k, e.n, k, left);
    __syncthreads();
    Wide<T> part = 0;
    for (int i = 0; i < TILE; i++) part += a_tile[r][i] * b_tile[i][c];
    sum += part;
    __syncthreads();
  }
  if (top + r >= e.m || left + c >= e.n) return;
  const I index = (batch * e.m + top + r) * e.n + left + c;
  if (bias) sum += widen(bias[left + c]);
  if (residual) sum += widen(residual[index]);
  out[index] = narrow<T>(relu ? ReLU(sum) : sum);
}
