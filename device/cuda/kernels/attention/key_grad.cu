// The keys' and the values' gradients. A block owns keys, and the queries of all the heads that
// share them pass by, so its scores are transposed.
//
// Under OF_BIAS it adds the scores' gradient to bias_terms, which starts as zeros. That is
// [batch, heads, queries, keys], or has a row for each team if all queries share the bias.
KERNEL __launch_bounds__(MOST_TEAMS * THREADS, 1)
attention_key_grad(const GRID_CONSTANT Call c, const T* dy, const float* all_facts, int padded_queries,
                   T* key_result, T* value_result, float* bias_terms) {
  int key_heads = c.heads / c.group;
  Block b(c.batch, key_heads, (c.keys + ROWS - 1) / ROWS);
  int first = b.tile * ROWS;
  int warp_first = first + warp_row();
  await_inputs();

  int length = c.length(b.row);
  Tile<ROWS, WIDTH> keys{team_memory(team())};
  Tile<ROWS, VALUE_WIDTH> values{keys.start + keys.BYTES};
  keys.fill(c.key + c.in_key.at(b.row, b.head, first), c.in_key.step, length - first);
  values.fill(c.value + c.in_value.at(b.row, b.head, first), c.in_value.step, length - first);
  char* stages = values.start + values.BYTES;
  auto queries_in = [&](int stage) { return KeyTile{stages + stage * STAGE_BYTES}; };
  auto seeds_in = [&](int stage) { return ValueTile{stages + stage * STAGE_BYTES + KeyTile::BYTES}; };
  auto facts_in = [&](int stage) { return (float*)(stages + STAGES * STAGE_BYTES) + stage * FACTS * STEP; };
  Turns turns(CAUSAL ? first : 0, first < length ? c.queries : 0, team(), teams());
  Dropout dropout(c);

  Sums<WIDTH> key_sums = {};
  Sums<VALUE_WIDTH> value_sums = {};
#pragma unroll 1
  for (int head = b.head * c.group; head < (b.head + 1) * c.group; head++) {
    Scorer scorer{c, b.row, head, length};
    const T* queries = c.query + c.in_query.at(b.row, head, 0);
    const T* seeds = dy + c.vector(b.row, head, 0) * VALUE_WIDTH;
    const float* facts = all_facts + (i64)(b.row * c.heads + head) * FACTS * padded_queries;
    auto fetch_item = [&](int i, int stage) {
      int q = turns[i];
      queries_in(stage).fill(queries + q * (I)c.in_query.step, c.in_query.step, c.queries - q);
      seeds_in(stage).fill(seeds + (I)q * c.heads * VALUE_WIDTH, c.heads * VALUE_WIDTH, c.queries - q);
      u32 at = 4 * threadIdx.x;
      const float* four = facts + at / STEP * padded_queries + q + at % STEP;
      if (at < FACTS * STEP) fetch(shared_address(facts_in(stage) + at), (const T*)four, 0, true);
    };
    pipeline(turns.count, fetch_item, [&](int i, int stage) {
      int q = turns[i];
      if (!WARPGROUPS && warp_first >= length) return;
      Scores weights, gradients;
      compare(weights, keys, queries_in(stage));
      compare(gradients, values, seeds_in(stage));
      settle(weights, gradients);
      auto place = [&](int j, int e) { return int2{q + column_of(j, e), warp_first + row_of(e)}; };
      auto fact = [&](Fact f, int j, int e) { return load<2>(facts_in(stage) + f * STEP + column_of(j, 0)).at[e % 2]; };
      bool inner = q + STEP <= c.queries && scorer.is_inner(q, warp_first + 16);
      through_softmax(scorer, dropout, inner, weights, gradients, place, fact);
      if (OF_BIAS && BIAS_VARIES) {
        each(gradients, [&](float gradient, int j, int e) {
          int2 at = place(j, e);
          if (at.x < c.queries && at.y < length) bias_terms[c.by_head(b.row, head, at.x) * c.keys + at.y] = gradient;
        });
      } else if (OF_BIAS) {
        float sums[2] = {};
        each(gradients, [&](float gradient, int, int e) { sums[e / 2] += gradient; });
        UNROLLED for (int r = 0; r < 2; r++) {
          int key = place(0, 2 * r).y;
          float sum = row_sum(sums[r]);
          if (key < length && lane() % 4 == 0) bias_terms[((i64)(b.row * c.heads + head) * teams() + threadIdx.y) * c.keys + key] += sum;
        }
      }
      weigh(value_sums, weights, seeds_in(stage));
      weigh(key_sums, gradients, queries_in(stage));
      settle(value_sums, key_sums);
    });
    if (c.group > 1) sync_team();  // the next head starts in the first stage
  }

  if (!hand_over(key_sums, value_sums)) return;
  add_handed(key_sums);
  add_handed(value_sums, sizeof(key_sums) / sizeof(float));
  i64 first_vector = ((i64)b.row * c.keys + first) * key_heads + b.head;
  put<WIDTH>(key_result + first_vector * WIDTH, key_heads * WIDTH, c.keys - first, key_sums, [&](float x) { return x * c.scale; });
  put<VALUE_WIDTH>(value_result + first_vector * VALUE_WIDTH, key_heads * VALUE_WIDTH, c.keys - first, value_sums,
                   [&](float x) { return x * c.kept_scale; });
}
