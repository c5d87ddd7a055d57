// Gather over [outer, n, inner], where T is an unsigned integer of the
// elements' size and a thread moves V of them.

// The strides are those of the indices, and 0 on an axis that they share.
KERNEL gather(ADDRESS(const T, data), ADDRESS(const INDEX, indices), ADDRESS(T, out), I count, I n, DIVISOR m, DIVISOR vectors,
              I outer_stride, I middle_stride, I inner_stride) {
  const I index = THREAD;
  await_inputs();
  if (index >= count) return;
  I o = index;
  const I i = peel(o, vectors), j = peel(o, m);
  const i64 row = AT(INDEX, indices)[o * outer_stride + j * middle_stride + i * inner_stride];
  STORE(T, AT(T, out) + index * V,
        0 <= row && row < n ? LOAD(T, AT(T, data) + ((o * n + (I)row) * vectors.value + i) * V) : ZEROS(T));
}
