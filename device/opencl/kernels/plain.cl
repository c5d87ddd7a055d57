// OpenCL's words for the kernels of package plain, beside those of the prelude.

#define ADDRESS(type, name) TENSOR(name)
#define FLAG flag
#define DIVISOR Divisor
#define INF INFINITY

#define WIDEN(x) OF(widen, T)(x)
#define NARROW(x) OF(narrow, T)(x)
#define ORDERED_BITS(x) OF(top_bits, W)(x == 0 ? 0 : x)

#define PACK(type) PACKED(Pack, type, V)
#define ZEROS(type) ((PACK(type)){{0}})
#define LOAD(type, p) PACKED(load, type, V)(p)
#define STORE(type, p, x) PACKED(store, type, V)(p, x)

#define THREAD ((I)get_global_id(0))
#define BLOCK GROUP
#define MEMBER ((int)get_local_id(0))

#define SHARED local
#define IN_SHARED local
#define IN_TENSOR global

#define REPEAT(k, n) for (int k = 0; k < (n); k++)
#define END

// A queue runs one kernel at a time.
#define await_inputs()
