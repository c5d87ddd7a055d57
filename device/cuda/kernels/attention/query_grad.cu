// The queries' gradient. A block owns queries, and makes their scores again.
KERNEL __launch_bounds__(MOST_TEAMS * THREADS, 1)
attention_query_grad(const GRID_CONSTANT Call c, const T* dy, const float* all_facts, int padded_queries, T* result) {
  int tiles = (c.queries + ROWS - 1) / ROWS;
  Block b(c.batch, c.heads, tiles);
  int first = (tiles - 1 - b.tile) * ROWS;
  int warp_first = first + warp_row();
  i64 first_vector = c.vector(b.row, b.head, first);
  await_inputs();

  Tile<ROWS, WIDTH> queries{team_memory(team())};
  Tile<ROWS, VALUE_WIDTH> seeds{queries.start + queries.BYTES};
  queries.fill(c.query + c.in_query.at(b.row, b.head, first), c.in_query.step, c.queries - first);
  seeds.fill(dy + first_vector * VALUE_WIDTH, c.heads * VALUE_WIDTH, c.queries - first);
  Scorer scorer{c, b.row, b.head, c.length(b.row)};
  Dropout dropout(c);
  float facts[FACTS][2];
  UNROLLED for (int f = 0; f < FACTS; f++) {
    const float* array = all_facts + ((i64)(b.row * c.heads + b.head) * FACTS + f) * padded_queries;
    UNROLLED for (int r = 0; r < 2; r++) facts[f][r] = array[min(warp_first + row_of(2 * r), padded_queries - 1)];
  }

  Sums<WIDTH> sums;
  auto visit = [&](int first_key, KeyTile keys, ValueTile values) {
    Scores weights, gradients;
    compare(weights, queries, keys);
    compare(gradients, seeds, values);
    settle(weights, gradients);
    through_softmax(scorer, dropout, scorer.is_inner(warp_first, first_key + STEP), weights, gradients,
                    [&](int j, int e) { return int2{warp_first + row_of(e), first_key + column_of(j, e)}; },
                    [&](Fact f, int, int e) { return facts[f][e / 2]; });
    weigh(sums, gradients, keys);
    settle(sums);
  };
  over_keys<false>(scorer, first, seeds.start + seeds.BYTES, sums, [] {}, visit);
  if (!hand_over(sums)) return;
  add_handed(sums);
  put<WIDTH>(result + first_vector * WIDTH, c.heads * WIDTH, c.queries - first, sums, [&](float x) { return x * c.scale; });
}
