// The small kernels around attention's products.

// attention_merge joins what blocks have summed over shares of the keys. A thread has one element.
KERNEL attention_merge(const GRID_CONSTANT Call c, T* output, Reserve reserve, const float* sums, const float2* totals, int shares) {
  I vectors = (I)c.batch * c.queries * c.heads;
  I at = thread_index<I>();
  I vector = at / VALUE_WIDTH;
  await_inputs();
  if (vector >= vectors) return;
  float peak = -INF;
#pragma unroll 8
  for (i64 s = 0; s < shares; s++) peak = fmaxf(peak, totals[s * vectors + vector].x);
  float total = 0, sum = 0;
#pragma unroll 8
  for (i64 s = 0; s < shares; s++) {
    float2 part = totals[s * vectors + vector];
    float decay = c.decay(part.x, peak);
    total += decay * part.y;
    sum += decay * sums[s * vectors * VALUE_WIDTH + at];
  }
  I step = vector / c.heads;
  int row = step / c.queries;
  sum = Mul(sum, normalizer(c, c.length(row), total));
  output[at] = narrow<T>(sum);
  if (reserve.remainders) reserve.remainders[at] = narrow<T>(remainder_of(sum));
  if (reserve.softmaxes && at % VALUE_WIDTH == 0) {
    reserve.softmaxes[c.by_head(row, vector % c.heads, step % c.queries)] = softmax_of(peak, total);
  }
}

// attention_facts prepares the gradient. A query's MEAN is that of its weights' gradients, by the
// weights. Four lanes have one query, and read V elements at a time.
KERNEL attention_facts(const GRID_CONSTANT Call c, const T* output, const T* dy, Reserve reserve, float* facts, int padded_queries) {
  static_assert(FACTS == 4);
  int fact = threadIdx.x % FACTS;
  I item = thread_index<i64>() / FACTS;
  int q = item % padded_queries;
  int head = item / padded_queries % c.heads;
  int row = item / padded_queries / c.heads;
  bool present = row < c.batch && q < c.queries;
  await_inputs();
  Softmax softmax = present ? reserve.softmaxes[c.by_head(row, head, q)] : Softmax{0, 0};
  u32 counter = DROPS && present ? c.counters[c.by_head(row, head, q)] : 0;
  float mean = 0;
#pragma unroll
  for (int first = 0; first < VALUE_WIDTH; first += FACTS * V) {
    if (!present || first + fact * V >= VALUE_WIDTH) break;
    i64 at = c.vector(row, head, q) * VALUE_WIDTH + first + fact * V;
    Pack<T, V> y = load<V>(output + at), seed = load<V>(dy + at);
    Pack<T, V> remainder = sizeof(T) == 2 ? load<V>(reserve.remainders + at) : Pack<T, V>{};
#pragma unroll
    for (int i = 0; i < V; i++) {
      // The seed is rounded as the products will, or the mean would not cancel them.
      mean += (widen(y.at[i]) + widen(remainder.at[i])) * (TF32 ? in_tf32(widen(seed.at[i])) : widen(seed.at[i]));
    }
  }
  mean += __shfl_xor_sync(~0u, mean, 1);
  mean += __shfl_xor_sync(~0u, mean, 2);
  if (row >= c.batch) return;
  float value = fact == PEAK ? softmax.peak : fact == SHIFT ? softmax.shift : fact == MEAN ? mean : __uint_as_float(counter);
  facts[((i64)(row * c.heads + head) * FACTS + fact) * padded_queries + q] = value;
}

// attention_bias_grad sums the terms of the rows and the heads that share each element of the bias.
KERNEL attention_bias_grad(const GRID_CONSTANT Call c, const float* terms, int teams, BIAS* result) {
  int rows = c.in_bias.row ? c.batch : 1;
  int heads = c.in_bias.head ? c.heads : 1;
  int parts = BIAS_VARIES ? 1 : teams;
  i64 matrix = (i64)(BIAS_VARIES ? c.queries : 1) * c.keys;
  i64 at = thread_index<i64>();
  await_inputs();
  if (at >= rows * heads * matrix) return;
  float sum = 0;
  for (int row = at / matrix / heads; row < c.batch; row += rows) {
    for (int head = at / matrix % heads; head < c.heads; head += heads) {
      for (int part = 0; part < parts; part++) sum += terms[((row * c.heads + head) * parts + part) * matrix + at % matrix];
    }
  }
  result[at] = narrow<BIAS>(sum);
}
