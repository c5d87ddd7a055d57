// Pooling and its gradient. A thread takes V channels of one pixel. MAX chooses
// the maximum over the sum; TAP is the type of its position in the window, which is kept if TAPPED.

#define EACH_CHANNEL UNROLLED for (int j = 0; j < V; j++)

KERNEL pool(ADDRESS(const T, x), ADDRESS(T, y), ADDRESS(TAP, argmax), I count, DIVISOR vectors, Images g) {
  const I index = THREAD;
  await_inputs();
  if (index >= count) return;
  I pixel = index;
  const I lane = peel(pixel, vectors);

  W best[V];
  int best_tap[V];
  bool first = true;
  EACH_CHANNEL best[j] = MAX ? -INF : 0, best_tap[j] = 0;
  EACH_INPUT(pixel, g) {
    const PACK(T) in = LOAD(T, AT(T, x) + (input * vectors.value + lane) * V);
    EACH_CHANNEL {
      const W v = WIDEN(in.at[j]);
      const bool leads = MAX && (inside & (first | (!(v <= best[j]) & (best[j] == best[j]))));
      best[j] = leads ? v : !MAX && inside ? best[j] + v : best[j];
      best_tap[j] = leads ? tap : best_tap[j];
    }
    first = first && !inside;
  } END_WINDOW

  PACK(T) out;
  PACK(TAP) taps;
  EACH_CHANNEL out.at[j] = NARROW(best[j]), taps.at[j] = best_tap[j];
  STORE(T, AT(T, y) + index * V, out);
  if (TAPPED) STORE(TAP, AT(TAP, argmax) + index * V, taps);
}

KERNEL pool_grad(ADDRESS(const T, dy), ADDRESS(T, dx), ADDRESS(const TAP, argmax), I count, DIVISOR vectors, Images g) {
  const I index = THREAD;
  await_inputs();
  if (index >= count) return;
  I pixel = index;
  const I lane = peel(pixel, vectors);

  W sum[V] = {0};
  EACH_OUTPUT(pixel, g) {
    const I at = (output * vectors.value + lane) * V;
    const PACK(T) in = LOAD(T, AT(T, dy) + at);
    const PACK(TAP) taps = MAX ? LOAD(TAP, AT(TAP, argmax) + at) : ZEROS(TAP);
    EACH_CHANNEL if (!MAX || taps.at[j] == tap) sum[j] += WIDEN(in.at[j]);
  } END_WINDOW

  PACK(T) out;
  EACH_CHANNEL out.at[j] = NARROW(sum[j]);
  STORE(T, AT(T, dx) + index * V, out);
}
