// Pooling and its gradient. A thread takes V channels of one pixel. MAX chooses
// the maximum over the sum; TAP is the type of its position in the window, which is kept if TAPPED.

#define EACH_CHANNEL UNROLLED for (int j = 0; j < V; j++)

#if !GRADIENT
KERNEL pool(ADDRESS(const T, x), ADDRESS(T, y), ADDRESS(TAP, argmax), I count, DIVISOR vectors, Images g) {
  const I index = THREAD;
  await_inputs();
  if (index >= count) return;
  I pixel = index;
  const I lane = peel(pixel, vectors);

  W best[V];
  int best_tap[V];
  bool first = true;
  EACH_CHANNEL best[j] = MAX ? -INF : 0, best_tap[j] = 0;
  EACH_INPUT(pixel, g) {
    const PACK(T) in = LOAD(T, AT(T, x) + (input * vectors.value + lane) * V);
    EACH_CHANNEL {
      const W v = WIDEN(in.at[j]);
      const bool leads = MAX && (inside & (first | (!(v <= best[j]) & (best[j] == best[j]))));
      best[j] = leads ? v : !MAX && inside ? best[j] + v : best[j];
      best_tap[j] = leads ? tap : best_tap[j];
    }
    first = first && !inside;
  } END_WINDOW

  PACK(T) out;
  PACK(TAP) taps;
  EACH_CHANNEL out.at[j] = NARROW(best[j]), taps.at[j] = best_tap[j];
  STORE(T, AT(T, y) + index * V, out);
  if (TAPPED) STORE(TAP, AT(TAP, argmax) + index * V, taps);
}

#else
// A thread of the gradient takes a cell of CELL_1 × CELL_2 pixels, which lie in the same windows. So
// window.h and g count in cells, and WIDTH_n is a window's size in pixels. The first cell starts
// SHIFT_n pixels before the image.
#define EACH_PLACE UNROLLED for (int place = 0; place < CELL_1 * CELL_2; place++)

KERNEL pool_grad(ADDRESS(const T, dy), ADDRESS(T, dx), ADDRESS(const TAP, argmax), I count, DIVISOR vectors, Images g,
                 I height, I width) {
  const I index = THREAD;
  await_inputs();
  if (index >= count) return;
  I cell = index;
  const I lane = peel(cell, vectors);

  W sum[CELL_1 * CELL_2][V] = {{0}};
  EACH_OUTPUT(cell, g) {
    const I at = (output * vectors.value + lane) * V;
    const PACK(T) in = LOAD(T, AT(T, dy) + at);
    const PACK(TAP) taps = MAX ? LOAD(TAP, AT(TAP, argmax) + at) : ZEROS(TAP);
    EACH_PLACE {
      const int down = tap / KERNEL_2 % KERNEL_1 * CELL_1 + place / CELL_2, across = tap % KERNEL_2 * CELL_2 + place % CELL_2;
      const int own = (tap / KERNEL_2 / KERNEL_1 * WIDTH_1 + down) * WIDTH_2 + across;
      EACH_CHANNEL if (down < WIDTH_1 && across < WIDTH_2 && (!MAX || taps.at[j] == own)) sum[place][j] += WIDEN(in.at[j]);
    }
  } END_WINDOW

  const Pixel corner = pixel_at(cell, g.input);
  const I plane = corner.image * g.input[0].value + corner.at[0];
  EACH_PLACE {
    const I row = corner.at[1] * CELL_1 + place / CELL_2 - SHIFT_1, column = corner.at[2] * CELL_2 + place % CELL_2 - SHIFT_2;
    PACK(T) out;
    EACH_CHANNEL out.at[j] = NARROW(sum[place][j]);
    if (0 <= row && row < height && 0 <= column && column < width)
      STORE(T, AT(T, dx) + (((plane * height + row) * width + column) * vectors.value + lane) * V, out);
  }
}
#endif
