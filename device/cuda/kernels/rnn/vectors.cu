// The gradients of the biases and peepholes.

// vector_gradients adds the rows' tallies, in a fixed order. A block is 32
// pairs wide and 8 rows deep; the grid's y and z are the tally and the direction.
KERNEL __launch_bounds__(256) vector_gradients(const __grid_constant__ Layer l) {
  __shared__ Two partial[8][32];
  const int lane = threadIdx.x % 32, depth = threadIdx.x / 32, g = blockIdx.y, unit = 2 * (blockIdx.x * 32 + lane);
  Two sum = both(0);
  for (int row = depth; row < l.batch && unit < HIDDEN; row += 8) {
    sum += *reinterpret_cast<const Two*>(l.sums + ((i64(blockIdx.z) * l.batch + row) * SUMS + g) * HIDDEN + unit);
  }
  partial[depth][lane] = sum;
  __syncthreads();
  if (depth > 0 || unit >= HIDDEN) return;
  for (int i = 1; i < 8; i++) sum += partial[i][lane];
  const Pass& pass = l.pass[blockIdx.z];
  if (g < GATES && pass.d_input_bias) store(pass.d_input_bias + g * HIDDEN + unit, sum);
  if (g < SLOTS && !(CELL == GRU && g == 2) && pass.d_recurrent_bias) store(pass.d_recurrent_bias + min(g, GATES - 1) * HIDDEN + unit, sum);
  if (g >= SLOTS) store(pass.d_peepholes + (g - SLOTS) * HIDDEN + unit, sum);
}
