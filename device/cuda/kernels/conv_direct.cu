// Convolution and its gradients as their definitions read: exact, for any
// shape, and what faster kernels are checked against.

// Channels holds the number of channels in x and y, and in one group of each.
struct Channels { Divisor<I> in, out, group_in, group_out; };

KERNEL conv(const T* x, const T* filter, T* y, const T* bias, const T* residual, bool relu, I count, Channels c, Images g) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I pixel = index;
  const I out = peel(pixel, c.out), width = c.group_in.value, first = out / c.group_out.value * width;
  Wide<T> sum = 0;
  inputs_of(pixel, g, [&](int tap, I input, bool inside) {
    if (!inside) return;
    const T *a = x + input * c.in.value + first, *b = filter + (out * TAPS + tap) * width;
#pragma unroll 1
    for (I k = 0; k < width; k++) sum += widen(a[k]) * widen(b[k]);
  });
  if (bias) sum += widen(bias[out]);
  if (residual) sum += widen(residual[index]);
  y[index] = narrow<T>(relu ? ReLU(sum) : sum);
}

KERNEL conv_data_grad(T* dx, const T* filter, const T* dy, I count, Channels c, Images g) {
  const I index = thread_index<I>();
  await_inputs();
  if (index >= count) return;
  I pixel = index, group = peel(pixel, c.in);
  const I in = peel(group, c.group_in), first = group * c.group_out.value;
  Wide<T> sum = 0;
  outputs_of(pixel, g, [&](int tap, I output) {
#pragma unroll 1
    for (I out = first; out < first + c.group_out.value; out++)
      sum += widen(dy[output * c.out.value + out]) * widen(filter[(out * TAPS + tap) * c.group_in.value + in]);
  });
  dx[index] = narrow<T>(sum);
}

// A team of threads shares each element of the filter, and divides the pixels.
KERNEL __launch_bounds__(1024) conv_filter_grad(const T* x, T* dfilter, const T* dy, I count, I pixels, Channels c, Images g) {
  typedef Team<1024, 128, false> team;
  const I index = (I)blockIdx.x * team::COUNT + team::index();
  await_inputs();
  I rest = index;
  const I in = peel(rest, c.group_in), out = rest / TAPS, channel = out / c.group_out.value * c.group_in.value + in;
  const int tap = rest % TAPS;
  const int offset[3] = {tap / (KERNEL_1 * KERNEL_2) * DILATION_0 - BEFORE_0,
                         tap / KERNEL_2 % KERNEL_1 * DILATION_1 - BEFORE_1, tap % KERNEL_2 * DILATION_2 - BEFORE_2};
  const int stride[3] = {STRIDE_0, STRIDE_1, STRIDE_2};
  Running<FoldAdd, Wide<T>> own = {};
  for (I output = team::member(); output < pixels && index < count; output += 128) {
    const Pixel p = pixel_at(output, g.output);
    I input = p.image;
    bool inside = true;
#pragma unroll
    for (int n = 0; n < 3; n++) {
      const I i = p.at[n] * stride[n] + offset[n];
      inside &= 0 <= i && i < g.input[n].value;
      input = input * g.input[n].value + (inside ? i : 0);
    }
    if (inside) own.take(widen(x[input * c.in.value + channel]) * widen(dy[output * c.out.value + out]));
  }
  Wide<T> sum[1] = {own.total};
  team::fold<FoldAdd>(sum, [&](int, Wide<T> total) {
    if (index < count) dfilter[index] = narrow<T>(total);
  });
}
