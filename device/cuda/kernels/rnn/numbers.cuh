// The type that products read, and the pairs of neighbouring units that threads
// work on. The host defines Element, and TYPE as one of these:

#define FLOAT32 0
#define FLOAT16 1
#define BFLOAT16 2

// Two holds a value for each unit of a pair.
struct alignas(8) Two {
  float x, y;
};

INLINE Two both(float v) { return {v, v}; }
INLINE Two operator+(Two a, Two b) { return {a.x + b.x, a.y + b.y}; }
INLINE Two operator*(Two a, Two b) { return {a.x * b.x, a.y * b.y}; }
INLINE void operator+=(Two& a, Two b) { a = a + b; }
INLINE Two choose(bool first, Two a, Two b) { return {first ? a.x : b.x, first ? a.y : b.y}; }

typedef Pack<Element, 2> Pair;

INLINE Two unpack(Pair p) { return {widen(p.at[0]), widen(p.at[1])}; }
INLINE Pair pack(Two v) { return {narrow<Element>(v.x), narrow<Element>(v.y)}; }

INLINE Two load(const Element* p) { return unpack(*reinterpret_cast<const Pair*>(p)); }
INLINE void store(Element* p, Two v) { *reinterpret_cast<Pair*>(p) = pack(v); }
