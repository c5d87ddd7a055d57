// What the code of package stepwise builds on. A work-group has a tile of ROWS rows by UNITS
// units, and its first work-items each have one site of that tile: one unit of one row.

#define SITES (ROWS * UNITS)
#define DOWN (ROWS / OWN)  // a work-item multiplies OWN rows
#define MEET() barrier(CLK_LOCAL_MEM_FENCE)

// A tensor whose buffer is null lies in the workspace's.
#define BUFFER(name) global u8* name##_given
#define FIND_TENSOR(name, index)                                                        \
  global u8* const name##_buffer = name##_given != 0 ? name##_given : workspace_buffer; \
  const u64 name##_offset = numbers.offsets[index]

// Sites past the last row or unit compute on zeros, and store to no tensor.
#define FIND_SITE                                                                                     \
  const int thread = get_local_id(0), site_row = thread / UNITS, site_unit = thread % UNITS;          \
  const int turn = get_global_id(1);                                                                  \
  const u32 group = GROUP;                                                                            \
  const int down = group % TILES_DOWN, across = group / TILES_DOWN % TILES_ACROSS;                    \
  const int copy = group / TILES_DOWN / TILES_ACROSS;                                                 \
  const int row = down * ROWS + site_row, unit = across * UNITS + site_unit;                          \
  const bool is_site = thread < SITES, real = is_site && row < ALL_ROWS

// These lie at offsets in the workspace. A site keeps a number there between launches. A
// product has weights [depth, columns] for each tile across, and operands [depth, ROWS] for
// each tile down. One turn reads its operands while those of the next are written.
#define SCRATCH(type, offset) ((global type*)(AT(u8, workspace) + offset))
#define KEPT(type, offset) SCRATCH(type, offset)[(i64)group * SITES + thread]
#define WEIGHTS(type, offset, depth, columns) (SCRATCH(type, offset) + (i64)(copy * TILES_ACROSS + across) * (depth * columns))
#define OPERANDS(type, offset, depth, turn) \
  (SCRATCH(type, offset) + ((i64)(copy * TILES_DOWN + down) * 2 + ((turn) & 1)) * (depth * ROWS))

// EACH_WEIGHT shares the inputs k of a tile's units u among all the work-groups that have them.
#define EACH_WEIGHT(depth) \
  for (int i = down * THREADS + thread, k, u; k = i / UNITS, u = i % UNITS, k < depth; i += TILES_DOWN * THREADS)

// MULTIPLY has some members of the group fill the partial sums, which are quads of [slices,
// OWN, DOWN, columns]. A member takes every so many inputs. It loads each some terms ahead, in
// the pass of the loop before, since within one pass a compiler moves loads down to their uses.
#define MULTIPLY(T, W, partials, member, weights, operands, depth, columns, slices, ahead)                                  \
  if ((u32)(member) < columns / 4 * DOWN * slices) {                                                                        \
    const u32 quads = columns / 4, x = (member) % quads, y = (member) / quads % DOWN, slice = (member) / quads / DOWN;      \
    const global T* w = weights + (slice * columns + x * 4);                                                                \
    const global W* v = operands + (slice * ROWS + y * OWN);                                                                \
    PACKED(Pack, T, 4) ws[ahead];                                                                                           \
    PACKED(Pack, W, OWN) vs[ahead];                                                                                         \
    W sums[OWN][4];                                                                                                         \
    UNROLLED for (int i = 0; i < OWN * 4; i++) sums[i / 4][i % 4] = 0;                                                      \
    UNROLLED for (int n = 0; n < ahead; n++) LOAD_TERM(T, W, columns, slices)                                               \
    _Pragma("unroll 1") for (int k = slices * ahead; k < depth; k += slices * ahead) {                                      \
      w += ahead * slices * columns;                                                                                        \
      v += ahead * slices * ROWS;                                                                                           \
      UNROLLED for (int n = 0; n < ahead; n++) {                                                                            \
        ADD_TERM(T)                                                                                                         \
        LOAD_TERM(T, W, columns, slices)                                                                                    \
      }                                                                                                                     \
    }                                                                                                                       \
    UNROLLED for (int n = 0; n < ahead; n++) ADD_TERM(T)                                                                    \
    UNROLLED for (int i = 0; i < OWN; i++)                                                                                  \
      partials[((slice * OWN + i) * DOWN + y) * quads + x] = (PASTE(W, 4))(sums[i][0], sums[i][1], sums[i][2], sums[i][3]); \
  }
#define LOAD_TERM(T, W, columns, slices)                  \
  {                                                       \
    ws[n] = PACKED(load, T, 4)(w + n * slices * columns); \
    vs[n] = PACKED(load, W, OWN)(v + n * slices * ROWS);  \
  }
#define ADD_TERM(T)                      \
  UNROLLED for (int i = 0; i < OWN; i++) \
    UNROLLED for (int j = 0; j < 4; j++) sums[i][j] = fma(vs[n].at[i], OF(widen, T)(ws[n].at[j]), sums[i][j]);

// FOLD has the same members add all slices onto the first few, the leaders.
#define FOLD(W, partials, member, members, columns, slices, leaders)                                \
  if ((u32)(member) < members)                                                                      \
    for (int i = member; i < leaders * ROWS * columns; i += members) {                              \
      local W* const sums = (local W*)partials + i;                                                 \
      W total = sums[0];                                                                            \
      UNROLLED for (int n = 1; n < slices / leaders; n++) total += sums[n * leaders * ROWS * columns]; \
      sums[0] = total;                                                                              \
    }

// TOTAL declares a site's result for one of a product's gates.
#define TOTAL(W, name, partials, gate, columns, leaders)                                            \
  W name = 0;                                                                                       \
  UNROLLED for (int n = 0; n < leaders; n++)                                                        \
    name += ((local W*)partials)[(n * ROWS + site_row % OWN * DOWN + site_row / OWN) * columns + gate * UNITS + site_unit]
