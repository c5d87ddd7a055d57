// The geometry of convolution and pooling, on three spatial axes. The macros
// KERNEL_n, STRIDE_n, DILATION_n and BEFORE_n give the window on axis n.

constexpr int TAPS = KERNEL_0 * KERNEL_1 * KERNEL_2;

struct Images { Divisor<I> input[3], output[3]; };

// Pixel is a place in a batch of images.
struct Pixel {
  I image, at[3];
  INLINE Pixel(I flat, const Divisor<I> (&extents)[3]) {
    at[2] = peel(flat, extents[2]), at[1] = peel(flat, extents[1]), at[0] = peel(flat, extents[0]);
    image = flat;
  }
};

// each calls f(0) to f(N-1), without a loop if there are few.
template <int N, class F> INLINE void each(F f) {
#pragma unroll(N <= 3 ? N : 1)
  for (int k = 0; k < N; k++) f(k);
}

// inputs_of calls f(tap, pixel) for the input pixels in an output's window.
template <class F> INLINE void inputs_of(I output, const Images& g, F f) {
  const Pixel p(output, g.output);
#define ALONG(n, rest)                                                 \
  each<KERNEL_##n>([&](int k##n) {                                     \
    const I i##n = p.at[n] * STRIDE_##n + k##n * DILATION_##n - BEFORE_##n; \
    if (0 <= i##n && i##n < g.input[n].value) rest;                    \
  })
  ALONG(0, ALONG(1, ALONG(2,
    f((k0 * KERNEL_1 + k1) * KERNEL_2 + k2,
      ((p.image * g.input[0].value + i0) * g.input[1].value + i1) * g.input[2].value + i2))));
#undef ALONG
}

// outputs_of calls f(tap, pixel) for the outputs whose windows hold an input.
// Without dilation only one tap in each stride can, and the rest are not tried.
template <class F> INLINE void outputs_of(I input, const Images& g, F f) {
  const Pixel p(input, g.input);
#define ALONG(n, rest)                                                                     \
  each<DILATION_##n == 1 ? (KERNEL_##n - 1) / STRIDE_##n + 1 : KERNEL_##n>([&](int step) { \
    const I padded = p.at[n] + BEFORE_##n;                                                 \
    const int k##n = DILATION_##n == 1 ? padded % STRIDE_##n + step * STRIDE_##n : step;   \
    const I start = padded - k##n * DILATION_##n, o##n = start / STRIDE_##n;               \
    if (k##n < KERNEL_##n && start >= 0 && start % STRIDE_##n == 0 && o##n < g.output[n].value) rest; \
  })
  ALONG(0, ALONG(1, ALONG(2,
    f((k0 * KERNEL_1 + k1) * KERNEL_2 + k2,
      ((p.image * g.output[0].value + o0) * g.output[1].value + o1) * g.output[2].value + o2))));
#undef ALONG
}
