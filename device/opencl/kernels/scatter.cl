// Scatter of updates [outer, m, inner] into [outer, n, inner] under COMBINE. Each column of
// the indices becomes m keys, with an update's row above its number, and is merge-sorted.

typedef struct {
  Divisor m, n, inner, index_inner, stretches;
  I keys, results, totals;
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

typedef OF(Running, W) Fold;

INLINE Fold take(Fold fold, W update) {
#if SUMS
  return OF(add_minding_errors, W)(fold, update);
#else
  fold.total = OF(COMBINE, W)(fold.total, update);
  return fold;
#endif
}

// COLUMN declares the keys and the updates of the column at o and i.
#define COLUMN                                                                                                \
  const global u64* keys = AT(u64, sorted) + (o * e.column_strides[0] + i * e.column_strides[2]) * e.m.value; \
  const global T* column = AT(T, updates) + o * e.m.value * e.inner.value + i
#define UPDATE(rank) OF(widen, T)(column[(I)(u32)keys[rank] * e.inner.value])
#define TAKE_UPDATES(from, to) _Pragma("unroll 4") for (I rank = from; rank < to; rank++) fold = take(fold, UPDATE(rank))

// fold_stretches folds each STRETCH of sorted keys that are all for one row, into totals
// [outer, m/STRETCH, inner]. So no work-item takes long, even if all updates go to one row.
KERNEL fold_stretches(TENSOR(updates), TENSOR(sorted), TENSOR(totals), Extents e) {
  const I index = get_global_id(0);
  if (index >= e.totals) return;
  I o = index;
  const I i = peel(o, e.inner), first = peel(o, e.stretches) * STRETCH;
  COLUMN;
  if (keys[first] >> 32 != keys[first + STRETCH - 1] >> 32) return;
  Fold fold = OF(running, W)(UPDATE(first));
  TAKE_UPDATES(first + 1, first + STRETCH);
  AT(W, totals)[index] = fold.total;
}

KERNEL scatter(TENSOR(updates), TENSOR(sorted), TENSOR(totals), TENSOR(base), TENSOR(out), Extents e) {
  const I index = get_global_id(0);
  if (index >= e.results) return;
  I o = index;
  const I i = peel(o, e.inner), row = peel(o, e.n), m = e.m.value;
  COLUMN;
  Fold fold = OF(running, W)(PRESENT(base) ? OF(widen, T)(AT(T, base)[index]) : 0);
  I first = keys_below(keys, m, (u64)row << 32);
  const I end = first < m && keys[first] >> 32 == row ? keys_below(keys, m, (u64)(row + 1) << 32) : first;
  const I first_whole = (first + STRETCH - 1) / STRETCH, end_whole = end / STRETCH;
  if (first_whole < end_whole) {
    TAKE_UPDATES(first, first_whole * STRETCH);
    for (I s = first_whole; s < end_whole; s++) fold = take(fold, AT(W, totals)[(o * e.stretches.value + s) * e.inner.value + i]);
    first = end_whole * STRETCH;
  }
  TAKE_UPDATES(first, end);
  AT(T, out)[index] = OF(narrow, T)(fold.total);
}
