// What the kernels that make scores share.

// Block is a tile of one head in one row. The tiles of a few heads at a time go together, so that
// those stay in the cache, and in order, so that the longest can start first.
struct Block {
  int row, head, tile;

  INLINE Block(int batch, int heads, int tiles) {
    constexpr u32 together = 32;
    u32 first = blockIdx.x / (together * tiles) * together;
    u32 within = blockIdx.x - first * tiles;
    u32 count = min(together, batch * heads - first);
    row = (first + within % count) / heads;
    head = (first + within % count) % heads;
    tile = within / count;
  }
};

// Turns are the steps that one of several takes, from begin up to end.
struct Turns {
  int first, stride, count;

  INLINE Turns(int begin, int end, int taker, int takers)
      : first(begin + taker * STEP), stride(takers * STEP), count((max(end - first, 0) + stride - 1) / stride) {}
  INLINE int operator[](int i) const { return first + i * stride; }
};

// Scorer turns the products of one head into scores.
struct Scorer {
  const Call& c;
  int row, head, length;

  // is_inner reports whether some keys are all there, and causality hides none from a warp's queries.
  // Queries past the last do no harm, unless an operand is read for them.
  INLINE bool is_inner(int first_query, int keys_end) const {
    if ((BIAS_VARIES || MASK_VARIES) && first_query + 16 > c.queries) return false;
    return keys_end <= length && !(CAUSAL && keys_end - 1 > first_query);
  }

  // one makes a product a score, -INF for a hidden key. It reports whether the mask has replaced it.
  template <bool INNER> INLINE bool one(float& score, int q, int key) const {
    bool within = INNER || key < length && q < c.queries;
    bool hidden = !within || !INNER && CAUSAL && key > q;
    const bool* masks = c.mask + c.in_mask.at(row, head, 0) + (MASK_VARIES ? q * (I)c.in_mask.step : 0);
    const BIAS* biases = c.bias + c.in_bias.at(row, head, 0) + (BIAS_VARIES ? q * (I)c.in_bias.step : 0);
    bool replaced = MASKED && within && !masks[key];
    float bias = BIASED && within ? widen(biases[key]) : 0;
    if (!UNSCALED) score = fmaf(score, c.scale, bias);
    if (replaced) score = BARE ? c.fill : -INF;
    if (hidden || !BARE && bias == -INF) score = -INF;
    return replaced;
  }

  // all does that for a tile, where place gives each element's query and key. Unless the products
  // stay as they are, it tells note of each.
  template <class Place, class Note> INLINE void all(bool inner, Scores& scores, Place place, Note note) const {
    if (!inner) each(scores, [&](float& score, int j, int e) { note(one<false>(score, place(j, e).x, place(j, e).y), j, e); });
    else if (!UNSCALED) each(scores, [&](float& score, int j, int e) { note(one<true>(score, place(j, e).x, place(j, e).y), j, e); });
  }
};

// Dropout draws the numbers of Uniform.
struct Dropout {
  u64 stream;
  u32 least_kept;

  INLINE Dropout(const Call& c) : stream(DROPS ? *c.stream : 0), least_kept(c.least_kept) {}
  INLINE bool keeps(u32 counter) const { return !DROPS || mix(mix(counter ^ (u32)stream) + (u32)(stream >> 32)) >= least_kept; }
};

// through_softmax turns products into weights after dropout, but for its scale, and the gradients
// of those into the scores'. For each element, place gives the query and the key, and fact what
// is known of that query.
template <class Place, class Facts>
INLINE void through_softmax(const Scorer& scorer, const Dropout& dropout, bool inner, Scores& weights, Scores& gradients,
                            Place place, Facts fact) {
  static_assert(STEP <= 64);
  u32 replaced = 0;
  scorer.all(inner, weights, place, [&](bool by_mask, int j, int e) {
    replaced |= (u32)by_mask << (4 * j + e);
    if (weights[j][e] == -INF) gradients[j][e] = 0;  // it may not be finite
  });
  float to_exponent = scorer.c.to_exponent();
  each(weights, [&](float& weight, int j, int e) {
    float& gradient = gradients[j][e];
    bool kept = dropout.keeps(__float_as_uint(fact(COUNTER, j, e)) + place(j, e).y);
    weight = power_of_two((weight - fact(PEAK, j, e)) * to_exponent + fact(SHIFT, j, e));
    if (DROPS) gradient = kept ? gradient * scorer.c.kept_scale : 0;
    // A weight of 1 has a gradient below float's rounding, which is all that the difference would hold.
    gradient = (!HALF && weight == 1 ? 0 : weight) * (gradient - fact(MEAN, j, e));
    if (BARE && MASKED && replaced >> (4 * j + e) & 1) gradient = 0;
    if (!kept) weight = 0;
  });
}

typedef Tile<STEP, WIDTH> KeyTile;
typedef Tile<STEP, VALUE_WIDTH> ValueTile;
constexpr int STAGE_BYTES = KeyTile::BYTES + ValueTile::BYTES;

// quarantine zeroes what is not finite in one tile, and puts a NaN in the same row of another.
template <int COLUMNS, int OTHER> INLINE void quarantine(Tile<STEP, COLUMNS> cleaned, Tile<STEP, OTHER> poisoned) {
  for (int row = threadIdx.x; row < STEP; row += THREADS) {
#pragma unroll 1
    for (int i = 0; i < COLUMNS; i++) {
      T& x = cleaned.chunk(row, i / CHUNK)[i % CHUNK];
      if (isfinite(widen(x))) continue;
      x = T();
      *poisoned.chunk(row, 0) = narrow<T>(INF - INF);
    }
  }
  publish();
}

// over_keys passes the team's share of a head's keys and values by the block's queries, which start
// at first_query. Visit adds weighted values, or else keys, to sums, and restart clears what else it keeps.
//
// A weight of zero would still carry a NaN to a query that does not see it. So a block whose sums
// are not finite goes again, and moves each such number to the tile that is compared, whose
// products the masks take out.
template <bool WEIGHS_VALUES, int N, class Restart, class Visit>
INLINE void over_keys(const Scorer& s, int first_query, char* stages, float (&sums)[N][4], Restart restart, Visit visit) {
  const Call& c = s.c;
  const T* keys = c.key + c.in_key.at(s.row, s.head / c.group, 0);
  const T* values = c.value + c.in_value.at(s.row, s.head / c.group, 0);
  int end = CAUSAL ? min(s.length, first_query + ROWS) : s.length;
  Turns turns(0, end, blockIdx.y * teams() + team(), gridDim.y * teams());
  bool idle = !WARPGROUPS && first_query + warp_row() >= c.queries;
  auto keys_in = [&](int stage) { return KeyTile{stages + stage * STAGE_BYTES}; };
  auto values_in = [&](int stage) { return ValueTile{stages + stage * STAGE_BYTES + KeyTile::BYTES}; };
  auto fetch_item = [&](int i, int stage) {
    keys_in(stage).fill(keys + turns[i] * (I)c.in_key.step, c.in_key.step, end - turns[i]);
    values_in(stage).fill(values + turns[i] * (I)c.in_value.step, c.in_value.step, end - turns[i]);
  };
#pragma unroll 1
  for (bool careful = false;; careful = true) {
    each(sums, [](float& x, int, int) { x = 0; });
    restart();
    pipeline(turns.count, fetch_item, [&](int i, int stage) {
      if (careful && WEIGHS_VALUES) quarantine(values_in(stage), keys_in(stage));
      if (careful && !WEIGHS_VALUES) quarantine(keys_in(stage), values_in(stage));
      if (!idle) visit(turns[i], keys_in(stage), values_in(stage));
    });
    if (!GUARDS || careful) return;
    float zero = 0;
    each(sums, [&](float x, int j, int) { zero += 8 * j < (WEIGHS_VALUES ? VALUE_WIDTH : WIDTH) ? x * 0 : 0; });
    if (!__syncthreads_or(zero != 0)) return;
  }
}
