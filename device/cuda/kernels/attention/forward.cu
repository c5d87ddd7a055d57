// Attention without stored scores. Each query keeps its highest score so far, and its sums of
// weights and of weighted values below that.
//
// With gridDim.y over 1, so many blocks share the keys, and leave their sums to attention_merge.
KERNEL __launch_bounds__(MOST_TEAMS * THREADS, 1)
attention_forward(const GRID_CONSTANT Call c, T* output, Reserve reserve, float* shared_sums, float2* shared_totals) {
  int tiles = (c.queries + ROWS - 1) / ROWS;
  Block b(c.batch, c.heads, tiles);
  int first = (tiles - 1 - b.tile) * ROWS;
  int warp_first = first + warp_row();
  await_inputs();

  Tile<ROWS, WIDTH> queries{team_memory(team())};
  queries.fill(c.query + c.in_query.at(b.row, b.head, first), c.in_query.step, c.queries - first);
  Scorer scorer{c, b.row, b.head, c.length(b.row)};
  Dropout dropout(c);
  u32 counters[2];
  UNROLLED for (int r = 0; r < 2; r++) {
    counters[r] = DROPS ? c.counters[c.by_head(b.row, b.head, min(warp_first + row_of(2 * r), c.queries - 1))] : 0;
  }

  Sums<VALUE_WIDTH> sums;
  float peaks[2], totals[2];
  auto restart = [&] {
    peaks[0] = peaks[1] = -INF;
    totals[0] = totals[1] = 0;
  };
  auto visit = [&](int first_key, KeyTile keys, ValueTile values) {
    Scores scores;
    compare(scores, queries, keys);
    settle(scores);
    auto place = [&](int j, int e) { return int2{warp_first + row_of(e), first_key + column_of(j, e)}; };
    scorer.all(scorer.is_inner(warp_first, first_key + STEP), scores, place, [](bool, int, int) {});
    float tops[2] = {peaks[0], peaks[1]}, decays[2];
    each(scores, [&](float score, int, int e) { tops[e / 2] = fmaxf(tops[e / 2], score); });
    UNROLLED for (int r = 0; r < 2; r++) {
      float peak = row_max(tops[r]);
      tops[r] = finite_peak(peak);
      decays[r] = c.decay(peaks[r], peak);
      peaks[r] = peak;
    }
    float added[2] = {};
    each(scores, [&](float& weight, int j, int e) {
      weight = power_of_two((weight - tops[e / 2]) * c.to_exponent());
      added[e / 2] += weight;
      if (!dropout.keeps(counters[e / 2] + place(j, e).y)) weight = 0;
    });
    UNROLLED for (int r = 0; r < 2; r++) totals[r] = totals[r] * decays[r] + added[r];
    each(sums, [&](float& sum, int, int e) { sum *= decays[e / 2]; });
    weigh(sums, scores, values);
    settle(sums);
  };
  over_keys<true>(scorer, first, queries.start + queries.BYTES, sums, restart, visit);

  float running[1][4] = {peaks[0], peaks[1], totals[0], totals[1]};
  if (!hand_over(running, sums)) return;
#pragma unroll 1
  for (int from = 1; from < teams(); from++) {
    float ours[2], theirs[2];
    UNROLLED for (int r = 0; r < 2; r++) {
      float peak = fmaxf(peaks[r], handed(from, 0, r));
      ours[r] = c.decay(peaks[r], peak);
      theirs[r] = c.decay(handed(from, 0, r), peak);
      peaks[r] = peak;
      totals[r] = totals[r] * ours[r] + handed(from, 0, 2 + r) * theirs[r];
    }
    each(sums, [&](float& sum, int j, int e) { sum = sum * ours[e / 2] + handed(from, 1 + j, e) * theirs[e / 2]; });
  }

  int share_row = blockIdx.y * c.batch + b.row;
  i64 start = c.vector(share_row, b.head, first) * VALUE_WIDTH;
  auto put_all = [&](auto* to, auto f) { put<VALUE_WIDTH>(to + start, c.heads * VALUE_WIDTH, c.queries - first, sums, f); };
  UNROLLED for (int r = 0; r < 2; r++) {
    int q = warp_first + row_of(2 * r);
    totals[r] = row_sum(totals[r]);
    if (q >= c.queries || lane() % 4 != 0) continue;
    if (gridDim.y > 1) shared_totals[c.vector(share_row, b.head, q)] = {peaks[r], totals[r]};
    else if (reserve.softmaxes) reserve.softmaxes[c.by_head(b.row, b.head, q)] = softmax_of(peaks[r], totals[r]);
  }
  if (gridDim.y > 1) return put_all(shared_sums, [](float x) { return x; });
  float factors[2] = {normalizer(c, scorer.length, totals[0]), normalizer(c, scorer.length, totals[1])};
  each(sums, [&](float& sum, int, int e) { sum = Mul(sum, factors[e / 2]); });
  put_all(output, [](float x) { return x; });
  if (HALF && reserve.remainders) put_all(reserve.remainders, [](float x) { return remainder_of(x); });
}
