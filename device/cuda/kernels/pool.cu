// Pooling and its gradient. A thread takes V channels of one pixel. MAX chooses
// the maximum over the sum; TAP is the type of its position in the window.

KERNEL pool(const T* x, T* y, TAP* argmax, I count, Divisor<I> vectors, Images g) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I pixel = index;
  const I vector = peel(pixel, vectors);

  Wide<T> best[V];
  int tap[V];
  bool first = true;
#pragma unroll
  for (int j = 0; j < V; j++) best[j] = MAX ? -INF : 0, tap[j] = 0;
  inputs_of(pixel, g, [&](int k, I input) {
    const auto in = load<V>(x + (input * vectors.value + vector) * V);
#pragma unroll
    for (int j = 0; j < V; j++) {
      const auto v = widen(in.at[j]);
      if (!MAX) best[j] += v;
      else if (first || (!(v <= best[j]) && best[j] == best[j])) best[j] = v, tap[j] = k;
    }
    first = false;
  });

  Pack<T, V> out;
  Pack<TAP, V> taps;
#pragma unroll
  for (int j = 0; j < V; j++) out.at[j] = narrow<T>(best[j]), taps.at[j] = tap[j];
  store(y + index * V, out);
  if (argmax) store(argmax + index * V, taps);
}

KERNEL pool_grad(const T* dy, T* dx, const TAP* argmax, I count, Divisor<I> vectors, Images g) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I pixel = index;
  const I vector = peel(pixel, vectors);

  Wide<T> sum[V] = {};
  outputs_of(pixel, g, [&](int k, I output) {
    const I at = (output * vectors.value + vector) * V;
    const auto in = load<V>(dy + at);
    const auto taps = MAX ? load<V>(argmax + at) : Pack<TAP, V>{};
#pragma unroll
    for (int j = 0; j < V; j++)
      if (!MAX || taps.at[j] == k) sum[j] += widen(in.at[j]);
  });

  Pack<T, V> out;
#pragma unroll
  for (int j = 0; j < V; j++) out.at[j] = narrow<T>(sum[j]);
  store(dx + index * V, out);
}
