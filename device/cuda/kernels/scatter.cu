// Scatter of updates [outer, m, inner] into [outer, n, inner], in three ways.
// COMBINE is a fold, or Replace.

struct Replace {
  template <class U> static INLINE U of(U, U update) { return update; }
};

struct Extents {
  Divisor<I> m, n, inner;
  I outer_stride, middle_stride, inner_stride;  // of the indices; 0 on an axis that they share
};

// Given the stable order of the indices, each element finds its updates by
// bisection and takes them in turn.
KERNEL scatter_sorted(const T* updates, const INDEX* indices, const T* base, T* out, const i64* order, I count, Extents e) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I o = index;
  const I i = peel(o, e.inner), row = peel(o, e.n), column = o * e.outer_stride + i * e.inner_stride;
  auto update = [&](I rank) { return (I)order[column + rank * e.middle_stride]; };
  auto target = [&](I rank) { return (i64)indices[column + update(rank) * e.middle_stride]; };

  I low = 0;
  for (I high = e.m.value; low < high;) {
    const I middle = (low + high) / 2;
    if (target(middle) < row) low = middle + 1;
    else high = middle;
  }
  Wide<T> value = base ? widen(base[index]) : 0;
  for (; low < e.m.value && target(low) == row; low++)
    value = COMBINE::of(value, widen(updates[(o * e.m.value + update(low)) * e.inner.value + i]));
  out[index] = narrow<T>(value);
}

#ifdef WARPS
// Sums of whole rows, which is an embedding's gradient. WARPS warps share 32*V
// elements of an output row. Each reads its part of all the indices and adds
// the updates that match, so the order of the sum is fixed.
KERNEL __launch_bounds__(THREADS) scatter_rows(const T* updates, const INDEX* indices, const T* base, T* out, I count, Divisor<I> tiles, Extents e) {
  constexpr int AHEAD = 4;  // loads in flight
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % WARPS;
  I o = thread_index<I>() / (32 * WARPS);
  await_inputs();
  if (o >= count) return;
  const I i = (peel(o, tiles) * 32 + lane) * V, row = peel(o, e.n);
  const bool live = i < e.inner.value;
  indices += o * e.outer_stride;
  updates += o * e.m.value * e.inner.value + i;

  Wide<T> sum[V] = {};
  auto add = [&](const Pack<T, V>& x) {
#pragma unroll
    for (int j = 0; j < V; j++) sum[j] += widen(x.at[j]);
  };
  for (I start = warp * 32 * AHEAD; start < e.m.value; start += WARPS * 32 * AHEAD) {
    bool hit[AHEAD];
#pragma unroll
    for (int u = 0; u < AHEAD; u++) hit[u] = start + u * 32 + lane < e.m.value && indices[start + u * 32 + lane] == row;
#pragma unroll
    for (int u = 0; u < AHEAD; u++)
      for (u32 hits = __ballot_sync(~0u, hit[u]); hits;) {
        Pack<T, V> x[AHEAD] = {};
#pragma unroll
        for (int k = 0; k < AHEAD; k++, hits &= hits - 1)
          if (hits && live) x[k] = load<V>(updates + (start + u * 32 + __ffs(hits) - 1) * e.inner.value);
#pragma unroll
        for (int k = 0; k < AHEAD; k++) add(x[k]);
      }
  }

  const I at = (o * e.n.value + row) * e.inner.value + i;
  if (base && live && warp == 0) add(load<V>(base + at));
  if constexpr (WARPS > 1) {
    Team<THREADS, WARPS, false>::fold<FoldAdd>(sum, [&](int j, Wide<T> total) {
      if (live) out[at + j] = narrow<T>(total);
    });
  } else if (live) {
    Pack<T, V> y;
#pragma unroll
    for (int j = 0; j < V; j++) y.at[j] = narrow<T>(sum[j]);
    store(out + at, y);
  }
}
#endif

#ifdef ATOMIC
// Each update adds itself to sums, which start as the base, in any order.
KERNEL scatter_atomic(const T* updates, const INDEX* indices, float* sums, I count, Extents e) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I o = index;
  const I i = peel(o, e.inner), j = peel(o, e.m);
  const i64 row = indices[o * e.outer_stride + j * e.middle_stride + i * e.inner_stride];
  if (0 <= row && row < e.n.value) atomicAdd(sums + (o * e.n.value + (I)row) * e.inner.value + i, widen(updates[index]));
}
#endif
