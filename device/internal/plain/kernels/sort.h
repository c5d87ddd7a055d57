// A bitonic sort along the middle axis of [outer, n, inner]. Each column is
// padded to a power of two, and all lie end to end in one array of entries.
// A block sorts a CHUNK of them in shared memory, with a thread for each pair.

// Entries order as the result must: by key, and then by position.
typedef struct ALIGNED(16) {
  u64 key;
  i64 position;
} Entry;

#define SIGN ((u64)1 << 63)
#define LAST (~(u64)0)

INLINE u64 key_of(W x) {
#if IS_FLOAT
  const u64 bits = ORDERED_BITS(x);
  return x != x ? LAST : bits & SIGN ? ~bits : bits | SIGN;
#else
  return IS_SIGNED ? (u64)(i64)x ^ SIGN : (u64)x;
#endif
}

// exchange orders the pair at a distance that has the given number. Runs of the
// given length alternate in direction, until one fills a column.
#define EXCHANGE(name, space)                                                                    \
  INLINE void name(space Entry* entries, I origin, I pair, I distance, I run, I padded) {        \
    const I low = 2 * pair - (pair & (distance - 1));                                            \
    const Entry a = entries[low], b = entries[low + distance];                                   \
    const bool ascending = run == padded || ((origin + low) & run) == 0;                         \
    const bool ascends = a.key != b.key ? a.key < b.key : a.position < b.position;               \
    if (ascends != ascending) entries[low] = b, entries[low + distance] = a;                     \
  }
EXCHANGE(exchange_near, IN_SHARED)
EXCHANGE(exchange_far, IN_TENSOR)

// locate returns an entry's element among columns of a length, or -1 past their end.
INLINE I locate(I entry, I length, I* position, I count, const DIVISOR* padded, const DIVISOR* inner) {
  const bool live = entry < count;
  *position = peel(entry, *padded);
  const I i = peel(entry, *inner);
  return live && *position < length ? (entry * length + *position) * inner->value + i : -1;
}

// sort_near makes the exchanges within a chunk, for runs from first_run to
// last_run. The first launch reads x, and the last writes the first
// kept positions of each column to order.
KERNEL sort_near(ADDRESS(const T, x), ADDRESS(i64, order), ADDRESS(Entry, entries), FLAG descending, I count, I n, I kept,
                 DIVISOR padded, DIVISOR inner, I first_run, I last_run) {
  SHARED Entry chunk[CHUNK];
  const I origin = (I)BLOCK * CHUNK;
  await_inputs();

  for (int k = MEMBER; k < CHUNK; k += CHUNK / 2) {
    I position;
    const I at = locate(origin + k, n, &position, count, &padded, &inner);
    if (first_run > 2) {
      chunk[k] = AT(Entry, entries)[origin + k];
    } else {
      const Entry entry = {at < 0 ? LAST : descending ? ~key_of(WIDEN(AT(T, x)[at])) : key_of(WIDEN(AT(T, x)[at])), position};
      chunk[k] = entry;
    }
  }
  for (I run = first_run; run <= last_run; run *= 2)
    for (I distance = min(run, (I)CHUNK) / 2; distance > 0; distance /= 2) {
      __syncthreads();
      exchange_near(chunk, origin, MEMBER, distance, run, padded.value);
    }
  __syncthreads();
  for (int k = MEMBER; k < CHUNK; k += CHUNK / 2) {
    I position;
    const I at = locate(origin + k, kept, &position, count, &padded, &inner);
    if (last_run < padded.value) AT(Entry, entries)[origin + k] = chunk[k];
    else if (at >= 0) AT(i64, order)[at] = chunk[k].position;
  }
}

// sort_far makes the exchanges at one distance of a chunk or more.
KERNEL sort_far(ADDRESS(Entry, entries), I distance, I run, I padded) {
  await_inputs();
  exchange_far(AT(Entry, entries), 0, THREAD, distance, run, padded);
}
