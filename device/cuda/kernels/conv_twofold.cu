// Float32 convolution and its gradients on Hopper's tensor cores. Each factor is a high part of
// eleven bits and a small rest. The high parts are multiplied as TF32, exactly, and each
// with the other's rest as bfloat16. Both types have float32's range. Tensor cores truncate
// their sums, so those of every 32 terms start from zero and are added up outside. Without
// EXACT there are only the high parts, and one sum: that is plain TF32.
//
// All three are products of windows, which threads read into registers and take apart there,
// with a second operand that twofold_pack has laid out as shared memory wants it. Two
// groups of four warps take 64 rows each of a tile with SLICES times 64 columns.

constexpr int THREADS = 256, STEP = 32;
constexpr int SLICE_BYTES = 64 * STEP * 4, PLANE_BYTES = SLICES * SLICE_BYTES, STAGE_BYTES = (EXACT ? 2 : 1) * PLANE_BYTES;

// The rest is scaled up, lest it underflow, and its partner down, lest it round to infinity.
constexpr float REST_SCALE = 1024, PARTNER_SCALE = 0.5;

// Parts holds the TF32, and the two bfloat16 in one word. Of a number that is not finite,
// only the rest is not, so no product of the parts is infinity times zero.
struct Parts { u32 high, cross; };

template <bool REST_FIRST> INLINE Parts parts_of(float x) {
  constexpr u32 KEPT = 0xffffe000, HALF_STEP = 0x1000, LARGEST = 0x7f7fe000;
  if constexpr (!EXACT) return {__float_as_uint(x) + (Abs(x) < __uint_as_float(LARGEST) ? HALF_STEP : 0)};  // the cores truncate
  float bounded;
  asm("min.xorsign.abs.f32 %0, %1, %2;" : "=f"(bounded) : "f"(x), "f"(__uint_as_float(LARGEST)));
  Parts p = {(__float_as_uint(bounded) + HALF_STEP) & KEPT};
  const float rest = (x - __uint_as_float(p.high)) * REST_SCALE, partner = __uint_as_float(p.high) * PARTNER_SCALE;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(p.cross) : "f"(REST_FIRST ? rest : partner), "f"(REST_FIRST ? partner : rest));
  return p;
}

// term_of returns which of a step's terms is number j of the eight that lane t holds. Four
// are neighbours, so that one load fetches them.
INLINE int term_of(int t, int j) { return j / 4 * 16 + 4 * t + j % 4; }

// A step is 32 channels of one tap, and the taps change first.
struct Packing {
  Divisor<I> steps, tap_rows, tap_columns;
  I columns, depth;
  I first, row_stride, tap_stride, column_stride, depth_stride;
};

// A block packs 32 columns of one step, into [tiles, steps, planes, columns, terms].
KERNEL __launch_bounds__(THREADS) twofold_pack(const float* from, uint4* packed, const GRID_CONSTANT Packing p) {
  constexpr int BLOCKS_IN_TILE = 2 * SLICES;
  const int j = threadIdx.x % 8, row = blockIdx.x % BLOCKS_IN_TILE * 32 + threadIdx.x / 8;
  const I stage = blockIdx.x / BLOCKS_IN_TILE;
  I tile = stage;
  I step = peel(tile, p.steps);
  const I column = tile * 64 * SLICES + row;
  from += p.first + peel(step, p.tap_columns) * p.tap_stride;
  from += peel(step, p.tap_rows) * p.row_stride;
  await_inputs();
  Parts parts[4];
#pragma unroll
  for (int t = 0; t < 4; t++) {
    const I term = step * STEP + term_of(t, j);
    parts[t] = parts_of<true>(column < p.columns && term < p.depth ? from[column * p.column_stride + term * p.depth_stride] : 0);
  }
  packed += ((i64)stage * STAGE_BYTES + swizzled(row, j)) / 16;
  packed[0] = {parts[0].high, parts[1].high, parts[2].high, parts[3].high};
  if (EXACT) packed[PLANE_BYTES / 16] = {parts[0].cross, parts[1].cross, parts[2].cross, parts[3].cross};
}

// Window w of an axis has tap k at input first + w·stride + k·dilation, and its result at place + w·spacing.
struct Axis {
  Divisor<I> windows, taps;
  I inputs, first, stride, dilation;
  I outputs, place, spacing;
};

struct Geometry {
  Axis rows, columns;
  Divisor<I> column_tiles, row_tiles, channel_groups;
  I pixels, pitch, in, out;  // a tap has `in` terms, which may run on into the next pixels
  I steps, steps_in_part, part_size;
};

// Terms holds a lane's share of a step, for rows g and g+8 of its warp's sixteen.
typedef float Terms[2][8];
typedef float Sums[32];

struct Epilogue {
  const float *bias, *residual;
  bool relu;
};

// Windows is the left operand of a convolution: a row for each pixel of the result.
struct Windows {
  const float* x;
  const Geometry& g;
  I first_pixel, corner[2], top[2], left[2];

  INLINE Windows(const float* x, const Geometry& g, I warp) : x(x), g(g), first_pixel(16 * warp + threadIdx.x % 32 / 4) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      I pixel = min(first_pixel + 8 * r, g.pixels - 1);
      left[r] = peel(pixel, g.columns.windows) * g.columns.stride + g.columns.first;
      top[r] = peel(pixel, g.rows.windows) * g.rows.stride + g.rows.first;
      corner[r] = (pixel * g.rows.inputs + top[r]) * g.columns.inputs + left[r];
    }
  }

  INLINE void read(Terms& terms, I step) const {
    const I across = peel(step, g.columns.taps) * g.columns.dilation;
    const I down = peel(step, g.rows.taps) * g.rows.dilation;
    const I channel = step * STEP + term_of(threadIdx.x % 4, 0);
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const bool inside = ((u32)(top[r] + down) < g.rows.inputs) & ((u32)(left[r] + across) < g.columns.inputs);
      const float* from = x + ((u32)(corner[r] + down * g.columns.inputs + across) * g.pitch + channel);
#pragma unroll
      for (int j = 0; j < 8; j += 4) {
        const auto four = inside & (channel + term_of(0, j) < g.in) ? load<4>(from + term_of(0, j)) : Pack<float, 4>{};
#pragma unroll
        for (int k = 0; k < 4; k++) terms[r][j + k] = four.at[k];
      }
    }
  }

  INLINE void write(float* y, const Sums& sums, I first_out, const Epilogue& e) const {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      I pixel = first_pixel + 8 * r;
      if (pixel >= g.pixels) continue;
      const I column = peel(pixel, g.columns.windows) * g.columns.spacing + g.columns.place;
      const I row = peel(pixel, g.rows.windows) * g.rows.spacing + g.rows.place;
      const I start = ((pixel * g.rows.outputs + row) * g.columns.outputs + column) * g.out + first_out;
      const I left = g.out - first_out;
      Pack<float, 2> results[8];
#pragma unroll
      for (int i = 0; i < 16; i++) results[i / 2].at[i % 2] = sums[i / 2 * 4 + 2 * r + i % 2];
      const auto add = [&](const float* addends) {
#pragma unroll
        for (int n = 0; n < 8; n++) {
          const auto addend = 8 * n < left ? load<2>(addends + 8 * n) : Pack<float, 2>{};
          results[n] = {results[n].at[0] + addend.at[0], results[n].at[1] + addend.at[1]};
        }
      };
      if (e.bias) add(e.bias + first_out);
      if (e.residual) add(e.residual + start);
#pragma unroll
      for (int n = 0; n < 8; n++) {
        if (e.relu) results[n] = {ReLU(results[n].at[0]), ReLU(results[n].at[1])};
        if (8 * n < left) store(y + start + 8 * n, results[n]);
      }
    }
  }
};

// Taps is the left operand of a filter's gradient: a row for each channel of each tap, and a
// term for each pixel. A warp has sixteen channels of one tap, and a lane two neighbours.
struct Taps {
  const float* x;
  const Geometry& g;
  I tap, channel, down, across;
  bool present;

  INLINE Taps(const float* x, const Geometry& g, I warp) : x(x), g(g), tap(warp) {
    channel = 16 * peel(tap, g.channel_groups) + threadIdx.x % 32 / 4 * 2;
    I row = tap;
    across = peel(row, g.columns.taps) * g.columns.dilation + g.columns.first;
    down = row * g.rows.dilation + g.rows.first;
    present = row < g.rows.taps.value && channel < g.in;
  }

  // Each lane locates one of the step's pixels for all.
  INLINE void read(Terms& terms, I step) const {
    I pixel = step * STEP + threadIdx.x % 32;
    const bool counts = pixel < g.pixels;
    const I column = peel(pixel, g.columns.windows) * g.columns.stride + across;
    const I row = peel(pixel, g.rows.windows) * g.rows.stride + down;
    const bool inside = counts & ((u32)row < g.rows.inputs) & ((u32)column < g.columns.inputs);
    const I located = inside ? ((pixel * g.rows.inputs + row) * g.columns.inputs + column) * g.pitch : -1;
#pragma unroll
    for (int j = 0; j < 8; j++) {
      const I at = __shfl_sync(~0u, located, term_of(threadIdx.x % 4, j));
      const auto pair = present & (at >= 0) ? load<2>(x + channel + at) : Pack<float, 2>{};
      terms[0][j] = pair.at[0];
      terms[1][j] = pair.at[1];
    }
  }

  INLINE void write(float* dfilter, const Sums& sums, I first_out, const Epilogue&) const {
    const I taps = g.rows.taps.value * g.columns.taps.value;
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const I out = first_out + i / 2 * 8 + i % 2;
      const Pack<float, 2> pair = {sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]};
      if (present && out < g.out) store(dfilter + (out * taps + tap) * g.in + channel, pair);
    }
  }
};

// Ring passes the packed steps through STAGES places in shared memory.
struct Ring {
  static constexpr int LAG = STAGES / 2;  // the steps that one group of warps may be behind the other
  u32 base;

  INLINE Ring() : base((shared_address(dynamic_shared) + 1023) & ~1023) {
    asm volatile("" : "+r"(base));  // or it is worked out at every step
    if (threadIdx.x < STAGES) {
      filled(threadIdx.x).create(1);
      emptied(threadIdx.x).create(THREADS);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
  }

  INLINE u32 stage(u32 step) const { return base + step % STAGES * STAGE_BYTES; }
  INLINE Mbarrier filled(u32 step) const { return {base + STAGES * STAGE_BYTES + step % STAGES * 16}; }
  INLINE Mbarrier emptied(u32 step) const { return {filled(step).address + 8}; }

  static INLINE void await(Mbarrier barrier, u32 step) { barrier.await(step / STAGES % 2); }

  INLINE void fill(const char* packed, int step, int steps) const {
    if (threadIdx.x == 0 && step < steps) {
      if (step >= STAGES) await(emptied(step), step - STAGES);
      filled(step).expect(STAGE_BYTES);
      asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                   ::"r"(stage(step)), "l"(packed + (i64)step * STAGE_BYTES), "n"(STAGE_BYTES), "r"(filled(step).address) : "memory");
    }
    __syncwarp();
  }

  INLINE void release(int step) const { emptied(step).arrive(); }
};

#define FOUR(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ALL(d) FOUR(d, 0), FOUR(d, 4), FOUR(d, 8), FOUR(d, 12), FOUR(d, 16), FOUR(d, 20), FOUR(d, 24), FOUR(d, 28)

// start_product starts a step's product with a slice of a plane, which it adds to d or puts there.
template <bool CROSS> INLINE void start_product(Sums& d, const u32 (&a)[2][8], u32 slice, bool adds = false) {
  constexpr u64 SWIZZLED_ROWS = 1ull << 62 | 64ull << 32 | 1ull << 16;
  const auto descriptor = [=](int chunk) { return SWIZZLED_ROWS | (slice / 16 + chunk); };
  asm volatile("wgmma.fence.sync.aligned;" : ALL(d)::"memory");
#pragma unroll
  for (int j = 0; j < 8; j += 2) {
#define WGMMA(form, flags)                                                                                                  \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %37, 0; wgmma.mma_async.sync.aligned." form                                  \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28," \
               "%29,%30,%31}, {%32,%33,%34,%35}, %36, p, " flags "; }"                                                        \
               : ALL(d)                                                                                                       \
               : "r"(a[0][j]), "r"(a[1][j]), "r"(a[0][j + 1]), "r"(a[1][j + 1]), "l"(descriptor(j)), "r"(j + adds))
    if constexpr (CROSS) WGMMA("m64n64k16.f32.bf16.bf16", "1, 1, 0");
    else WGMMA("m64n64k8.f32.tf32.tf32", "1, 1");
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// add_product waits until only some later products are under way.
template <int PENDING> INLINE void add_product(Sums& totals, Sums& d, float scale) {
  asm volatile("wgmma.wait_group.sync.aligned %32;" : ALL(d) : "n"(PENDING) : "memory");
#pragma unroll
  for (int i = 0; i < 32; i++) totals[i] += d[i] * scale;
}

// A block sums one part of the steps, into that part's result. LEFT is Windows or Taps.
KERNEL __launch_bounds__(THREADS, BLOCKS) conv_twofold(const float* x, const char* packed, float* result, const float* bias,
                                                       const float* residual, bool relu, const GRID_CONSTANT Geometry g) {
  I part = blockIdx.x;
  const I column_tile = peel(part, g.column_tiles);
  const I row_tile = peel(part, g.row_tiles);
  const I first_step = part * g.steps_in_part, steps = min(g.steps_in_part, g.steps - first_step);
  const LEFT left(x, g, row_tile * (THREADS / 32) + threadIdx.x / 32);
  const Ring ring;
  packed += ((i64)column_tile * g.steps + first_step) * STAGE_BYTES;
  await_inputs();

#pragma unroll
  for (int step = 0; step < STAGES - Ring::LAG; step++) ring.fill(packed, step, steps);
  Terms terms;
  left.read(terms, first_step);
  Sums totals[SLICES] = {}, products[SLICES];

#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    u32 high[2][8], cross[2][8];
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const Parts parts = parts_of<false>(terms[i / 8][i % 8]);
      high[i / 8][i % 8] = parts.high;
      cross[i / 8][i % 8] = parts.cross;
      asm volatile("" : "+r"(high[i / 8][i % 8]));  // not between the products
      if (EXACT) asm volatile("" : "+r"(cross[i / 8][i % 8]));
    }
    left.read(terms, first_step + step + 1);
    ring.fill(packed, step + STAGES - Ring::LAG, steps);
    Ring::await(ring.filled(step), step);
    __syncwarp();

    if constexpr (!EXACT) {
#pragma unroll
      for (int s = 0; s < SLICES; s++) start_product<false>(totals[s], high, ring.stage(step) + s * SLICE_BYTES, true);
#pragma unroll
      for (int s = 0; s < SLICES; s++) asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL(totals[s])::"memory");
      ring.release(step);
      continue;
    }
#pragma unroll
    for (int s = 0; s < SLICES; s++) start_product<true>(products[s], cross, ring.stage(step) + PLANE_BYTES + s * SLICE_BYTES);
#pragma unroll
    for (int s = 0; s < SLICES; s++) {
      add_product<SLICES - 1>(totals[s], products[s], 1 / (REST_SCALE * PARTNER_SCALE));
      start_product<false>(products[s], high, ring.stage(step) + s * SLICE_BYTES);
    }
    if constexpr (SLICES == 2) add_product<1>(totals[0], products[0], 1);
    add_product<0>(totals[SLICES - 1], products[SLICES - 1], 1);
    ring.release(step);
  }

#pragma unroll
  for (int s = 0; s < SLICES; s++)
    left.write(result + (i64)part * g.part_size, totals[s], (column_tile * SLICES + s) * 64 + threadIdx.x % 4 * 2, {bias, residual, relu});
}
