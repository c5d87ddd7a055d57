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
  Running<COMBINE, Wide<T>> fold = {base ? widen(base[index]) : Wide<T>(0)};
  for (; low < e.m.value && target(low) == row; low++)
    fold.take(widen(updates[(o * e.m.value + update(low)) * e.inner.value + i]));
  out[index] = narrow<T>(fold.total);
}

#ifdef WARPS
// Sums of whole rows, which is an embedding's gradient. WARPS warps share
// 32*PACKS vectors of an output row. Each reads its part of all the indices and
// adds the updates that match, so the order of the sum is fixed.
KERNEL __launch_bounds__(THREADS, 1) scatter_rows(const T* updates, const INDEX* indices, const T* base, T* out,
                                                  I count, Divisor<I> tiles, Extents e) {
  constexpr int SCAN = 8, AHEAD = PACKS == 1 ? 4 : 1;  // loads in flight, of indices and of rows
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % WARPS;
  I o = thread_index<I>() / (32 * WARPS);
  await_inputs();
  if (o >= count) return;
  const I i = (peel(o, tiles) * 32 * PACKS + lane) * V, row = peel(o, e.n), at = (o * e.n.value + row) * e.inner.value + i;
  auto live = [&](int p) { return i + p * 32 * V < e.inner.value; };
  indices += o * e.outer_stride;
  updates += o * e.m.value * e.inner.value + i;

  Running<FoldAdd, Wide<T>, LONG_SUMS> sum[PACKS][V] = {};
  // add takes the rows that the bits of hits number, from the one at first on.
  auto add = [&](const T* first, u32 hits) {
    while (hits) {
      Pack<T, V> x[AHEAD][PACKS] = {};
#pragma unroll
      for (int k = 0; k < AHEAD; k++, hits &= hits - 1)
#pragma unroll
        for (int p = 0; p < PACKS; p++)
          if (hits && live(p)) x[k][p] = load<V>(first + (__ffs(hits) - 1) * e.inner.value + p * 32 * V);
#pragma unroll
      for (int j = 0; j < AHEAD * PACKS * V; j++) sum[j / V % PACKS][j % V].take(widen(x[j / V / PACKS][j / V % PACKS].at[j % V]));
    }
  };
  if (base && warp == 0) add(base + at, 1);
  for (I start = warp * 32 * SCAN; start < e.m.value; start += WARPS * 32 * SCAN) {
    bool hit[SCAN];
#pragma unroll
    for (int u = 0; u < SCAN; u++) hit[u] = start + u * 32 + lane < e.m.value && indices[start + u * 32 + lane] == row;
#pragma unroll
    for (int u = 0; u < SCAN; u++) add(updates + (start + u * 32) * e.inner.value, __ballot_sync(~0u, hit[u]));
  }

#pragma unroll
  for (int p = 0; p < PACKS; p++)
    if constexpr (WARPS > 1) {
      Wide<T> totals[V];
#pragma unroll
      for (int j = 0; j < V; j++) totals[j] = sum[p][j].total;
      Team<THREADS, WARPS, false>::fold<FoldAdd>(totals, [&](int j, Wide<T> total) {
        if (live(p)) out[at + p * 32 * V + j] = narrow<T>(total);
      });
    } else if (live(p)) {
      Pack<T, V> y;
#pragma unroll
      for (int j = 0; j < V; j++) y.at[j] = narrow<T>(sum[p][j].total);
      store(out + at + p * 32 * V, y);
    }
}
#endif

#ifdef SUM
// Each update adds itself to sums, which start as the base, in any order.
KERNEL scatter_atomic(const T* updates, const INDEX* indices, SUM* sums, I count, Extents e) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I o = index;
  const I i = peel(o, e.inner), j = peel(o, e.m);
  const i64 row = indices[o * e.outer_stride + j * e.middle_stride + i * e.inner_stride];
  if (0 <= row && row < e.n.value) atomicAdd(sums + (o * e.n.value + (I)row) * e.inner.value + i, (SUM)widen(updates[index]));
}
#endif
