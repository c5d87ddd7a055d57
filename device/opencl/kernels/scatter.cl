// Scatter of updates [outer, m, inner] into [outer, n, inner] under COMBINE. Each column of
// the indices becomes m keys, with an update's row above its number, and is merge-sorted.

typedef struct {
  Divisor m, n, inner, index_inner;
  I keys, results;
  I index_strides[3], column_strides[3];  // 0 on an axis that the indices share
} Extents;

INLINE u64 key_of(i64 row, I n, I update) { return (u64)(0 <= row && row < n ? row : n) << 32 | update; }

// keys_below counts those of a sorted list that are less than one.
INLINE I keys_below(const global u64* keys, I length, u64 key) {
  I low = 0;
  for (I high = length; low < high;) {
    const I middle = (low + high) / 2;
    if (keys[middle] < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

// sort_runs sorts each RUN of keys, by counting those below each.
KERNEL sort_runs(TENSOR(indices), TENSOR(sorted), Extents e) {
  const I index = get_global_id(0);
  if (index >= e.keys) return;
  I o = index;
  const I j = peel(o, e.m), i = peel(o, e.index_inner), first = j / RUN * RUN;
  const global INDEX* column = AT(INDEX, indices) + o * e.index_strides[0] + i * e.index_strides[2];
  const u64 key = key_of(column[j * e.index_strides[1]], e.n.value, j);
  I place = first;
  for (I other = first; other < min(first + RUN, e.m.value); other++)
    place += key_of(column[other * e.index_strides[1]], e.n.value, other) < key;
  AT(u64, sorted)[index - j + place] = key;
}

// merge_runs joins each pair of sorted runs.
KERNEL merge_runs(TENSOR(runs), TENSOR(merged), Extents e, I run) {
  const I index = get_global_id(0);
  if (index >= e.keys) return;
  I column = index;
  const I j = peel(column, e.m), own = j / run * run, other = min(own ^ run, e.m.value);
  const global u64* keys = AT(u64, runs) + (index - j);
  const I below = keys_below(keys + other, min(run, e.m.value - other), keys[j]);
  AT(u64, merged)[index - (own & run) + below] = keys[j];
}

KERNEL scatter(TENSOR(updates), TENSOR(sorted), TENSOR(base), TENSOR(out), Extents e) {
  const I index = get_global_id(0);
  if (index >= e.results) return;
  I o = index;
  const I i = peel(o, e.inner), row = peel(o, e.n), m = e.m.value;
  const global u64* keys = AT(u64, sorted) + (o * e.column_strides[0] + i * e.column_strides[2]) * m;
  const global T* column = AT(T, updates) + o * m * e.inner.value + i;
  OF(Running, W) fold = OF(running, W)(PRESENT(base) ? OF(widen, T)(AT(T, base)[index]) : 0);
  const I first = keys_below(keys, m, (u64)row << 32);
  const I end = first < m && keys[first] >> 32 == row ? keys_below(keys, m, (u64)(row + 1) << 32) : first;
#pragma unroll 4
  for (I rank = first; rank < end; rank++) {
    const W update = OF(widen, T)(column[(I)(u32)keys[rank] * e.inner.value]);
#if SUMS
    fold = OF(add_minding_errors, W)(fold, update);
#else
    fold.total = OF(COMBINE, W)(fold.total, update);
#endif
  }
  AT(T, out)[index] = OF(narrow, T)(fold.total);
}
