// The gradients of a built-in layer's biases and peepholes. The host defines HIDDEN, GATES,
// SLOTS and SUMS.

// Vectors mirrors vectorArgs in Go. An absent vector's gradient is null.
struct Vectors {
  Element *input_bias[2], *recurrent_bias[2], *peepholes[2];
  const float* sums;  // [directions, batch, SUMS, HIDDEN]
  i64 batch;
};

// vector_gradients adds the rows' sums, in a fixed order. A block is 32
// pairs wide and 8 rows deep; the grid's y and z are the sum and the direction.
KERNEL __launch_bounds__(256) vector_gradients(const GRID_CONSTANT Vectors v) {
  __shared__ Two partial[8][32];
  const int lane = threadIdx.x % 32, depth = threadIdx.x / 32, g = blockIdx.y, unit = 2 * (blockIdx.x * 32 + lane);
  const int direction = blockIdx.z;
  Two sum = both(0);
  for (int row = depth; row < v.batch && unit < HIDDEN; row += 8) {
    sum += *reinterpret_cast<const Two*>(v.sums + ((direction * v.batch + row) * SUMS + g) * HIDDEN + unit);
  }
  partial[depth][lane] = sum;
  __syncthreads();
  if (depth > 0 || unit >= HIDDEN) return;
  for (int i = 1; i < 8; i++) sum += partial[i][lane];
  // A slot past the gates is for the last gate's recurrent part.
  const bool is_recurrent = g < SLOTS && (g != GATES - 1 || SLOTS == GATES);
  if (g < GATES && v.input_bias[direction]) store(v.input_bias[direction] + g * HIDDEN + unit, sum);
  if (is_recurrent && v.recurrent_bias[direction]) store(v.recurrent_bias[direction] + min(g, GATES - 1) * HIDDEN + unit, sum);
  if (g >= SLOTS) store(v.peepholes[direction] + (g - SLOTS) * HIDDEN + unit, sum);
}
