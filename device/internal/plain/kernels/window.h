// The geometry of convolution and pooling, on three spatial axes. The macros
// KERNEL_n, STRIDE_n, DILATION_n and BEFORE_n give the window on axis n.

#define TAPS (KERNEL_0 * KERNEL_1 * KERNEL_2)

typedef struct { DIVISOR input[3], output[3]; } Images;

// Pixel is a place in a batch of images.
typedef struct { I image, at[3]; } Pixel;

// pixel_at returns the pixel that has a number in images of some extents.
INLINE Pixel pixel_at(I flat, const DIVISOR* extents) {
  Pixel p;
  p.at[2] = peel(flat, extents[2]);
  p.at[1] = peel(flat, extents[1]);
  p.at[0] = peel(flat, extents[0]);
  p.image = flat;
  return p;
}

// OVER_INPUTS … END_OVER runs a statement with each tap of an output's window, and its input pixel.
// One that is not `inside` the image has pixel 0, so that all can be read at once, without branches.
#define OVER_INPUTS(number, g)                  \
  { const Pixel p = pixel_at(number, g.output); \
    INPUTS(g, 0) INPUTS(g, 1) INPUTS(g, 2) { const bool inside = has0 && has1 && has2; MEET(g, input, inside);
#define INPUTS(g, n)                                                        \
  REPEAT(k##n, KERNEL_##n) {                                                \
    const I i##n = p.at[n] * STRIDE_##n + k##n * DILATION_##n - BEFORE_##n; \
    const bool has##n = 0 <= i##n && i##n < g.input[n].value;

// OVER_OUTPUTS runs it with each output whose window holds an input. Without dilation only one
// tap in each stride can, and the rest are not tried.
#define OVER_OUTPUTS(number, g) \
  { const Pixel p = pixel_at(number, g.input); OUTPUTS(g, 0) OUTPUTS(g, 1) OUTPUTS(g, 2) { MEET(g, output, true);
#define OUTPUTS(g, n)                                                                    \
  REPEAT(step, DILATION_##n == 1 ? (KERNEL_##n - 1) / STRIDE_##n + 1 : KERNEL_##n) {     \
    const I padded = p.at[n] + BEFORE_##n;                                               \
    const int k##n = DILATION_##n == 1 ? padded % STRIDE_##n + step * STRIDE_##n : step; \
    const I start = padded - k##n * DILATION_##n, i##n = start / STRIDE_##n;             \
    if (k##n < KERNEL_##n && start >= 0 && start % STRIDE_##n == 0 && i##n < g.output[n].value)

#define MEET(g, side, inside)                           \
  const int tap = (k0 * KERNEL_1 + k1) * KERNEL_2 + k2; \
  const I side = inside ? ((p.image * g.side[0].value + i0) * g.side[1].value + i1) * g.side[2].value + i2 : 0

#define END_OVER } } END } END } END }

// EACH_INPUT and EACH_OUTPUT … END_WINDOW are those loops around a block, which in C++ is a closure.
#ifdef __cplusplus
template <class F> INLINE void inputs_of(I number, const Images& g, F f) { OVER_INPUTS(number, g) f(tap, input, inside); END_OVER }
template <class F> INLINE void outputs_of(I number, const Images& g, F f) { OVER_OUTPUTS(number, g) f(tap, output); END_OVER }
#define EACH_INPUT(number, g) inputs_of(number, g, [&](int tap, I input, bool inside)
#define EACH_OUTPUT(number, g) outputs_of(number, g, [&](int tap, I output)
#define END_WINDOW );
#else
#define EACH_INPUT OVER_INPUTS
#define EACH_OUTPUT OVER_OUTPUTS
#define END_WINDOW END_OVER
#endif
