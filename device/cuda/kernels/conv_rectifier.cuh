// This makes the ReLU of the convolution that follows one of its relatives.

template <class W> INLINE W rectified(W x) {
  if constexpr (CEILING > 0) return Min<W>(ReLU(x), CEILING);
  else if constexpr (LEAK > 0) return Max<W>(x, x * (W)LEAK);
  else return x * Min<W>(ReLU(x * (W)(1.0 / 6) + (W)0.5), 1);
}
#define ReLU rectified
