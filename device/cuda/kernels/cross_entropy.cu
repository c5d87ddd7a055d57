// Cross-entropy. A team of TEAM neighbouring threads takes a row, V logits at
// a time: once for the largest, and again, from the cache, for the sum.

typedef Wide<T> W;
typedef Team<THREADS, TEAM, true> team;

template <class Fold, class F> INLINE W fold_row(const T* logits, I classes, F f) {
  __shared__ W totals[team::COUNT];
  W value[1] = {Fold::template identity<W>()};
#pragma unroll 4
  for (I k = team::member() * V; k < classes; k += TEAM * V) {
    const auto x = load<V>(logits + k);
#pragma unroll
    for (int j = 0; j < V; j++) value[0] = Fold::of(value[0], f(widen(x.at[j])));
  }
  team::fold<Fold>(value, [&](int, W total) { totals[team::index()] = total; });
  __syncthreads();
  return totals[team::index()];
}

KERNEL __launch_bounds__(THREADS) cross_entropy(const T* logits, const INDEX* labels, W* losses, W* log_sums, I rows, I classes) {
  const I index = (I)blockIdx.x * team::COUNT + team::index(), row = min(index, rows - 1);
  logits += row * classes;
  await_inputs();
  const i64 label = labels[row];
  W largest = fold_row<FoldMax>(logits, classes, [](W x) { return x; });
  if (Abs(largest) == INF) largest = 0;
  const W log_sum = log(fold_row<FoldAdd>(logits, classes, [&](W x) { return exp(x - largest); }));
  if (index >= rows || team::member() != 0) return;
  log_sums[row] = largest + log_sum;
  losses[row] = 0 <= label && label < classes ? largest - widen(logits[label]) + log_sum : 0;
}
