// Gather over [outer, n, inner], where T is an unsigned integer of the elements' size and a
// work-item moves V of them.

typedef struct {
  Divisor m, vectors;
  I count, n;
  I strides[3];  // of the indices; 0 on an axis that they share
} Extents;

KERNEL gather(TENSOR(data), TENSOR(indices), TENSOR(out), Extents e) {
  const I index = get_global_id(0);
  if (index >= e.count) return;
  I o = index;
  const I i = peel(o, e.vectors), j = peel(o, e.m);
  const i64 row = AT(INDEX, indices)[o * e.strides[0] + j * e.strides[1] + i * e.strides[2]];
  PACKED(Pack, T, V) x = {{0}};
  if (0 <= row && row < e.n) x = PACKED(load, T, V)(AT(T, data) + ((o * e.n + (I)row) * e.vectors.value + i) * V);
  PACKED(store, T, V)(AT(T, out) + index * V, x);
}
