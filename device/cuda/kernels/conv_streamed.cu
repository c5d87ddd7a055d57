// Convolution on Hopper as one product of the filter with the pixels' windows, and the input's gradient,
// for which the filter is TURNED. A block has WIDTH teams side by side, each with 64 channels of a tile
// of PIXELS. Where it has more TEAMS, they take turns: some multiply while the others run After.
//
// One more warpgroup has the copy engine fill a ring of STAGES. A step is 64 input channels of one tap.
// The engine gathers the windows, and puts zeros for all that lies past an edge. If the filter's steps
// are KEPT, they are copied only for the first tile.

constexpr int THREADS = (TEAMS + 1) * TEAM, SHIFTS = TEAMS / WIDTH, DEPTH = 64, ROW = DEPTH / 8;
// A loop that needs the very first pixel gets it as further columns of each product.
constexpr int SAMPLES = After::SAMPLED ? 8 : 0;
constexpr int SPACING = TEAM / OUT_LANES, PASSES = (PIXELS + SPACING - 1) / SPACING;

struct Memory {
  uint4 weights[KEPT ? KEPT : STAGES][WIDTH][COLUMNS * ROW];
  uint4 pixels[STAGES][(PIXELS + SAMPLES) * ROW];
  uint4 results[TEAMS][(PIXELS + SAMPLES) * RESULT_CHUNKS];
  Channels<After, OUT_LANES> after[TEAMS];
  u64 barriers[2][STAGES];

  INLINE Mbarrier filled(u32 stage) const { return {shared_address(&barriers[0][stage])}; }
  INLINE Mbarrier emptied(u32 stage) const { return {shared_address(&barriers[1][stage])}; }
};
static_assert(sizeof(Memory) <= SHARED_BYTES, "the host's layout differs");

struct alignas(64) TensorMap { u64 opaque[16]; };
struct Maps { TensorMap filter, pixels, samples; };

struct Axis {
  Divisor<I> outputs;
  I taps, spacing, stride;
  I first;  // the input of the first result's first tap
};

struct Problem {
  Axis rows, columns;
  Divisor<I> groups;  // of a block's channels
  I parts;            // the blocks that have the same channels
  I tiles, pixels, in, out, steps;
  I backwards;
};

// Share is a block's part of the problem.
struct Share {
  const Problem& g;
  I part, first_out, turns;

  INLINE explicit Share(const Problem& g) : g(g), part(blockIdx.x) {
    first_out = peel(part, g.groups) * WIDTH * COLUMNS;
    turns = (g.tiles - part + g.parts - 1) / g.parts;
  }

  INLINE I first_pixel(I turn) const {
    const I tile = turn * g.parts + part;
    return (g.backwards ? g.tiles - 1 - tile : tile) * PIXELS;
  }
};

// Stage is a place in the ring, and the parity of the laps before it.
struct Stage {
  u32 index, lap;

  INLINE explicit Stage(u32 step) : index(step % STAGES), lap(step / STAGES % 2) {}

  INLINE void advance() {
    if (++index < STAGES) return;
    index = 0;
    lap ^= 1;
  }
};

#define COPY(form) "cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes"

// Window is where a pixel's lies in the input.
struct Window {
  I image, top, left;

  INLINE Window(const Problem& g, I pixel) : image(pixel) {
    if constexpr (WINDOWED) {
      left = peel(image, g.columns.outputs) * g.columns.stride + g.columns.first;
      top = peel(image, g.rows.outputs) * g.rows.stride + g.rows.first;
    }
  }

  // copy starts to bring a step of this pixel and of those that follow it.
  INLINE void copy(uint4* to, const TensorMap& map, Mbarrier filled, I channel, u16 down, u16 across) const {
    if constexpr (WINDOWED) {
      asm volatile(COPY("4d.shared::cluster.global.im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                   ::"r"(shared_address(to)), "l"(&map), "r"(filled.address),
                   "r"(channel), "r"(left), "r"(top), "r"(image), "h"(across), "h"(down) : "memory");
    } else {
      asm volatile(COPY("2d.shared::cluster.global") " [%0], [%1, {%3, %4}], [%2];"
                   ::"r"(shared_address(to)), "l"(&map), "r"(filled.address), "r"(channel), "r"(image) : "memory");
    }
  }
};

// A row of the filter has inputs of one output, or if it is turned the outputs of one input.
INLINE void copy_weights(uint4* to, const TensorMap& map, Mbarrier filled, I in, I tap, I out) {
  asm volatile(COPY("3d.shared::cluster.global") " [%0], [%1, {%3, %4, %5}], [%2];"
               ::"r"(shared_address(to)), "l"(&map), "r"(filled.address), "r"(TURNED ? out : in), "r"(tap), "r"(TURNED ? in : out) : "memory");
}

// supply is the work of one thread.
INLINE void supply(Memory& m, const Maps& maps, const Share& share) {
  const Problem& g = share.g;
  const Window very_first(g, 0);
  const I last_tap = g.rows.taps * g.columns.taps - 1;
  Stage stage(0);
#pragma unroll 1
  for (I turn = 0; turn < share.turns; turn++) {
    const Window window(g, share.first_pixel(turn));
    const bool needs_weights = !KEPT || turn == 0, needs_samples = SAMPLES > 0 && turn < SHIFTS;
    const u32 bytes = needs_weights * sizeof(m.weights[0]) + (PIXELS + needs_samples * SAMPLES) * ROW * sizeof(uint4);
    I in = 0, row = 0, column = 0;
#pragma unroll 1
    for (I step = 0; step < g.steps; step++, stage.advance()) {
      const Mbarrier filled = m.filled(stage.index);
      m.emptied(stage.index).await(stage.lap ^ 1);
      filled.expect(bytes);
      const I down = row * g.rows.spacing, across = column * g.columns.spacing, tap = row * g.columns.taps + column;
      window.copy(m.pixels[stage.index], maps.pixels, filled, in, down, across);
      if (needs_samples) very_first.copy(m.pixels[stage.index] + PIXELS * ROW, maps.samples, filled, in, down, across);
#pragma unroll
      for (int i = 0; i < WIDTH && needs_weights; i++)
        copy_weights(m.weights[KEPT ? step : stage.index][i], maps.filter, filled, in, TURNED ? last_tap - tap : tap, share.first_out + i * COLUMNS);
      if ((in += DEPTH) < g.in) continue;
      in = 0;
      if (++column < g.columns.taps) continue;
      column = 0;
      row++;
    }
  }
}

// Crew is one of the teams.
struct Crew : Finisher {
  Memory& m;
  const Share& share;
  const Problem& g = share.g;
  I first_out = share.first_out + index % WIDTH * COLUMNS;

  INLINE void release(u32 stage) const {
    if (member % 32 == 0) m.emptied(stage).arrive();
  }

  INLINE void multiply(const Bias& bias, I turn) const {
    float sums[(PIXELS + SAMPLES) / 2];
    bias.start(sums);
    const Rows<ROW> weights(m.weights[0][index % WIDTH]), pixels(m.pixels[0]);
    Stage stage(turn * g.steps);
    u32 previous = 0;
    if (SHIFTS > 1 && turn > 0) await_turn();
#pragma unroll 1
    for (I step = 0; step < g.steps; step++, stage.advance()) {
      const u32 in_weights = (KEPT ? step : stage.index) * WIDTH * COLUMNS * ROW, in_pixels = stage.index * (PIXELS + SAMPLES) * ROW;
      m.filled(stage.index).await(stage.lap);
      begin_products();
#pragma unroll
      for (int i = 0; i < ROW; i += 2) wgmma(sums, weights.from(in_weights + (TURNED ? i * COLUMNS : i)), pixels.from(in_pixels + i));
      end_products();
      await_products<1>();
      if (step > 0) release(previous);
      previous = stage.index;
    }
    if (SHIFTS > 1 && turn + 1 < share.turns) pass_turn(WIDTH);
    await_products<0>();
    release(previous);
    put(sums);
  }

  INLINE int pixel(int pass) const { return pass * SPACING + member / OUT_LANES; }

  INLINE Place place(I first_pixel, int pass) const {
    const I channel = first_out + member % OUT_LANES * 8, at = first_pixel + pixel(pass);
    return {(u32)at * g.out + channel, pixel(pass) < PIXELS && at < g.pixels && channel < g.out};
  }

  // add_up leaves the team's sums in its part of [parts, sums, channels].
  INLINE void add_up(Totals<After, 8>& totals, float* partial) const {
    constexpr int WARPS = TEAM / 32, EACH = After::SUMS * COLUMNS;
    float* of_warps = (float*)chunks;
    totals.fold_lanes<OUT_LANES, 32>();
    sync();
#pragma unroll
    for (int s = 0; s < After::SUMS && member % 32 < OUT_LANES; s++) store(of_warps + member / 32 * EACH + s * COLUMNS + member % 32 * 8, totals.sums[s]);
    sync();
    const i64 part = share.part * SHIFTS + index / WIDTH;
    for (int i = member; i < EACH && first_out + i % COLUMNS < g.out; i += TEAM) {
      float total = 0;
#pragma unroll
      for (int w = 0; w < WARPS; w++) total += of_warps[w * EACH + i];
      partial[(part * After::SUMS + i / COLUMNS) * g.out + first_out + i % COLUMNS] = total;
    }
  }
};

// A thread fetches what its EARLY passes need before the product, and the rest in batches of BATCH.
KERNEL __launch_bounds__(THREADS, 1) conv_streamed(const GRID_CONSTANT Maps maps, T* y, const T* bias, const T* residual,
                                                   const GRID_CONSTANT Problem g, const GRID_CONSTANT After after, float* partial) {
  Memory& m = *(Memory*)dynamic_shared;
  if (threadIdx.x < STAGES) {
    m.filled(threadIdx.x).create(1);
    m.emptied(threadIdx.x).create(WIDTH * TEAM / 32);
    publish_factors();
  }
  if (threadIdx.x >= TEAMS * TEAM && threadIdx.x % TEAM < 2 + (SAMPLES > 0))
    asm volatile("prefetch.tensormap [%0];" ::"l"(&maps.filter + threadIdx.x % TEAM));
  __syncthreads();
  const Share share(g);
  const int index = warpgroup();
  await_inputs();

  if (index == TEAMS) {
    if constexpr (REGISTERS > 0) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(SUPPLIER_REGISTERS));
    if (threadIdx.x % TEAM == 0) supply(m, maps, share);
  } else {
    if constexpr (REGISTERS > 0) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    const Crew team = {{m.results[index], index}, m, share};
    const Bias shift(bias, team.first_out, g.out);
    if (!After::SAMPLED) m.after[index].set(after, team.member, team.first_out, g.out);
    Totals<After, 8> totals;
#pragma unroll 1
    for (I turn = index / WIDTH; turn < share.turns; turn += SHIFTS) {
      const I first_pixel = share.first_pixel(turn);
      After::Channel channels[8];
      const auto fetch = [&](auto& batch, int count, int first) {
#pragma unroll
        for (int i = 0; i < count; i++) batch[i].fetch(residual, after, team.place(first_pixel, first + i));
      };
      const auto end = [&](const auto& batch, int count, int first) {
#pragma unroll
        for (int i = 0; i < count; i++) {
          const int pixel = team.pixel(first + i);
          batch[i].end(team.result(pixel, pixel < PIXELS, batch[i].addend), y, after, channels, team.place(first_pixel, first + i), totals);
        }
      };

      Pending early[EARLY + 1];
      fetch(early, EARLY, 0);
      team.multiply(shift, turn);
      if (After::SAMPLED && turn < SHIFTS) {
        team.sample(m.after[index], after, PIXELS, residual, team.first_out, g.out);
        team.sync();
      }
      m.after[index].get(channels);
      end(early, EARLY, 0);
#pragma unroll 1
      for (int first = EARLY; first < PASSES; first += BATCH) {
        Pending batch[BATCH];
        fetch(batch, BATCH, first);
        end(batch, BATCH, first);
      }
    }
    if constexpr (After::SUMS > 0) team.add_up(totals, partial);
  }
}
