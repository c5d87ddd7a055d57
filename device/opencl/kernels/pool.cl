// Pooling and its gradient, on three spatial axes. KERNEL_n, STRIDE_n, DILATION_n and
// BEFORE_n give the window on axis n. A work-item takes V channels of one pixel. MAX chooses
// the maximum over the sum; TAP is the type of its position in the window.

typedef struct {
  Divisor input[3], output[3], vectors;
  I count;
} Extents;

typedef PACKED(Pack, T, V) Values;
typedef PACKED(Pack, TAP, V) Taps;

#define EACH_CHANNEL UNROLLED for (int j = 0; j < V; j++)
#define THIS_TAP ((k0 * KERNEL_1 + k1) * KERNEL_2 + k2)
#define PLACE(extents)                           \
  const I index = get_global_id(0);              \
  if (index >= e.count) return;                  \
  I image = index;                               \
  const I vector = peel(image, e.vectors);       \
  const I at2 = peel(image, extents[2]), at1 = peel(image, extents[1]), at0 = peel(image, extents[0])
#define OTHER_PLACE(extents) \
  (((((image * extents[0].value + p0) * extents[1].value + p1) * extents[2].value + p2) * e.vectors.value + vector) * V)

// INPUTS visits the input pixels pn of an output's window, at the taps kn.
#define INPUTS(n)                                                                       \
  for (I k##n = 0, p##n = at##n * STRIDE_##n - BEFORE_##n; k##n < KERNEL_##n; k##n++, p##n += DILATION_##n) \
    if (0 <= p##n && p##n < e.input[n].value)

// OUTPUTS visits the outputs whose windows hold an input. Without dilation only one tap in
// each stride can, and the rest are not tried.
#define OUTPUTS(n)                                                                      \
  for (I p##n, k##n = DILATION_##n == 1 ? (at##n + BEFORE_##n) % STRIDE_##n : 0; k##n < KERNEL_##n; \
       k##n += DILATION_##n == 1 ? STRIDE_##n : 1)                                      \
    if (starts_window(at##n + BEFORE_##n - k##n * DILATION_##n, STRIDE_##n, e.output[n].value, &p##n))

INLINE bool starts_window(I start, I stride, I outputs, I* output) {
  *output = start / stride;
  return start >= 0 && start % stride == 0 && *output < outputs;
}

KERNEL pool(TENSOR(x), TENSOR(y), TENSOR(argmax), Extents e) {
  PLACE(e.output);
  W best[V];
  Taps taps = {{0}};
  bool first = true;
  EACH_CHANNEL best[j] = MAX ? -INFINITY : 0;
  INPUTS(0) INPUTS(1) INPUTS(2) {
    const Values in = PACKED(load, T, V)(AT(T, x) + OTHER_PLACE(e.input));
    EACH_CHANNEL {
      const W v = OF(widen, T)(in.at[j]);
      if (!MAX) {
        best[j] += v;
      } else if (first || (!(v <= best[j]) && best[j] == best[j])) {
        best[j] = v;
        taps.at[j] = THIS_TAP;
      }
    }
    first = false;
  }
  Values out;
  EACH_CHANNEL out.at[j] = OF(narrow, T)(best[j]);
  PACKED(store, T, V)(AT(T, y) + index * V, out);
  if (PRESENT(argmax)) PACKED(store, TAP, V)(AT(TAP, argmax) + index * V, taps);
}

KERNEL pool_grad(TENSOR(dy), TENSOR(dx), TENSOR(argmax), Extents e) {
  PLACE(e.input);
  W sum[V] = {0};
  OUTPUTS(0) OUTPUTS(1) OUTPUTS(2) {
    const Values in = PACKED(load, T, V)(AT(T, dy) + OTHER_PLACE(e.output));
    Taps taps = {{0}};
    if (MAX) taps = PACKED(load, TAP, V)(AT(TAP, argmax) + OTHER_PLACE(e.output));
    EACH_CHANNEL if (!MAX || taps.at[j] == THIS_TAP) sum[j] += OF(widen, T)(in.at[j]);
  }
  Values out;
  EACH_CHANNEL out.at[j] = OF(narrow, T)(sum[j]);
  PACKED(store, T, V)(AT(T, dx) + index * V, out);
}
