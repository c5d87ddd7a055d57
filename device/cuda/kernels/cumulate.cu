// Running folds along the middle axis of [outer, n, inner].

// A thread takes a column.
KERNEL cumulate_columns(const T* x, T* y, I count, I n, Divisor<I> inner) {
  I o = thread_index<I>();
  await_inputs();
  if (o >= count) return;
  const I i = peel(o, inner);
  Running<COMBINE, Wide<T>> fold = {COMBINE::identity<Wide<T>>()};
  for (I k = 0, at = o * n * inner.value + i; k < n; k++, at += inner.value) {
    fold.take(widen(x[at]));
    y[at] = narrow<T>(fold.total);
  }
}

// A block takes a long column, a stretch at a time.
KERNEL __launch_bounds__(1024) cumulate_long(const T* x, T* y, I, I n, Divisor<I> inner) {
  typedef Wide<T> W;
  __shared__ W warp_totals[32];
  const W identity = COMBINE::identity<W>();
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  auto scan = [&](W value) {
    for (int d = 1; d < 32; d *= 2) {
      const W before = __shfl_up_sync(~0u, value, d);
      if (lane >= d) value = COMBINE::of(before, value);
    }
    return value;
  };
  I o = blockIdx.x;
  const I i = peel(o, inner);
  await_inputs();

  Running<COMBINE, W> carry = {identity};
  for (I start = 0; start < n; start += 1024) {
    const I k = start + threadIdx.x;
    const W value = scan(k < n ? widen(x[(o * n + k) * inner.value + i]) : identity);
    if (lane == 31) warp_totals[warp] = value;
    __syncthreads();
    const W totals = scan(warp_totals[lane]);
    __syncthreads();
    const W before = __shfl_sync(~0u, totals, max(warp - 1, 0));
    const W in_stretch = warp > 0 ? COMBINE::of(before, value) : value;
    if (k < n) y[(o * n + k) * inner.value + i] = narrow<T>(COMBINE::of(carry.total, in_stretch));
    carry.take(__shfl_sync(~0u, totals, 31));
  }
}
