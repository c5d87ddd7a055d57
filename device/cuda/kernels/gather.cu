// Gather over [outer, n, inner], where T is an unsigned integer of the
// elements' size and a thread moves V of them.

// The strides are those of the indices, and 0 on an axis that they share.
KERNEL gather(const T* data, const INDEX* indices, T* out, I count, I n, Divisor<I> m, Divisor<I> vectors,
              I outer_stride, I middle_stride, I inner_stride) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I o = index;
  const I i = peel(o, vectors), j = peel(o, m);
  const i64 row = indices[o * outer_stride + j * middle_stride + i * inner_stride];
  store(out + index * V, 0 <= row && row < n ? load<V>(data + ((o * n + (I)row) * vectors.value + i) * V) : Pack<T, V>{});
}
