package fusion

import (
	"fmt"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// cuda is the dialect of the headers in device/cuda/kernels.
type cuda struct{}

func (cuda) function(e *emitter) string {
	return fmt.Sprintf(`typedef %s I;
constexpr int V = %d;
struct alignas(8) Args { %s };
INLINE void run(const Args& a, u32 block) {
%s}
`, csource.Type(e.index.I), e.vector, strings.Join(e.args.fields, " "), e.Text())
}

// quickSigmoid is within two units in the last place of the header's. An exact division would
// take longer than a large tensor's trip from memory.
const quickSigmoid = `template <> INLINE float Sigmoid(float a) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(a) : "f"(1 + exp(-a)));
  return a;
}

`

// sigmoidFor returns what must come before some code for it to use quickSigmoid.
func sigmoidFor(code string) string {
	if strings.Contains(code, "Sigmoid(") {
		return quickSigmoid
	}
	return ""
}

func (cuda) kernel(l Launch, kinds []kind, mainIsLight bool) string {
	var functions, fields, calls strings.Builder
	for _, k := range kinds {
		fmt.Fprintf(&functions, "namespace loop%d {\n%s}\n\n", k.first, k.parts[0].code)
		fmt.Fprintf(&fields, "  loop%d::Args args%[1]d[%d];\n", k.first, len(k.parts))
		fmt.Fprintf(&calls, "  if (loop <= %d) return loop%d::run(p.args%[2]d[loop - %[2]d], block);\n", k.last(), k.first)
	}
	// A small loop that wants many registers must not starve the main one of
	// threads; it spills instead.
	bounds := "THREADS"
	if mainIsLight && len(kinds) > 1 {
		bounds = fmt.Sprint("THREADS, ", busyThreads/l.Threads)
	}
	return fmt.Sprintf(`#line 1 "generated"
#define THREADS %d

%s%sstruct Params {
  u32 first_block[%d];
%s};

KERNEL __launch_bounds__(%s) %s(const GRID_CONSTANT Params p) {
  int loop = last_at_most(p.first_block, blockIdx.x);
  u32 block = blockIdx.x - p.first_block[loop];
  await_inputs();
%s}
`, l.Threads, sigmoidFor(functions.String()), &functions, kinds[len(kinds)-1].last()+1, &fields, bounds, Entry, &calls)
}

func (cuda) typeName(d ir.DType) string { return csource.Type(d) }

func (cuda) divisorType(ir.DType) string { return "Divisor<I>" }

func (cuda) pack(d ir.DType) string { return fmt.Sprintf("Pack<%s, V>", csource.Type(d)) }

func (cuda) inferredPack(ir.DType) string { return "auto" }

func (cuda) call(name string, _ ir.DType, args ...string) string {
	return fmt.Sprintf("%s(%s)", name, strings.Join(args, ", "))
}

func (c cuda) callAs(name string, d ir.DType, args ...string) string {
	return c.call(fmt.Sprintf("%s<%s>", name, csource.Type(d)), d, args...)
}

func (cuda) literal(d ir.DType, bits uint64) string {
	return fmt.Sprintf("widen(from_bits<%s>(%#xull))", csource.Type(d), bits)
}

func (cuda) pointer(a *arguments, name string, to array, element int) string {
	return a.pointer(csource.Type(to.dtype)+"*", name, to, element)
}

func (cuda) loadVector(v vector) string { return fmt.Sprintf("load<V>(%s)", v.arguments()) }

func (cuda) storeVector(v vector, value string) string {
	return fmt.Sprintf("store(%s, %s)", v.arguments(), value)
}

func (cuda) sharedArray(name string, d ir.DType, offset int) string {
	return fmt.Sprintf("auto %s = (%s*)((u8*)dynamic_shared + %d)", name, csource.Type(d), offset)
}

func (c cuda) sharedRows(name string, d ir.DType, length, offset int) string {
	return fmt.Sprintf("auto %s = (%s(*)[%d])((u8*)dynamic_shared + %d)", name, c.pack(d), length, offset)
}

func (cuda) declareTeam(size int, adjacent bool) string {
	return fmt.Sprintf("typedef Team<THREADS, %d, %t> team;", size, adjacent)
}

func (cuda) ofTeam(name string) string { return "team::" + name }

func (cuda) firstMembers() string { return "if (const int j = team::member(); j < V)" }

func (cuda) runningType(f fold) string {
	return fmt.Sprintf("Running<Fold%v, %s, %t>", f.fn, csource.Type(f.dtype), f.long)
}

func (cuda) startFold(f fold) string {
	return fmt.Sprintf("{Fold%v::identity<%s>()}", f.fn, csource.Type(f.dtype))
}

func (cuda) take(_ fold, running, value string) string {
	return fmt.Sprintf("%s.take(%s)", running, value)
}

func (cuda) foldTeam(f fold, values string, _ int) (head, tail string) {
	return fmt.Sprintf("team::fold<Fold%v>(%s, [&](int j, %s total) {", f.fn, values, csource.Type(f.dtype)), "});"
}

func (cuda) shareTeam(f fold, values string, _, cluster, offset int) string {
	return fmt.Sprintf("share<team, %d, Fold%v>(%s, %d);", cluster, f.fn, values, offset)
}

// exchangeSlots gives none to a team that lies within one warp.
func (cuda) exchangeSlots(m *mapping) int {
	if m.cluster == 1 && (m.team == 1 || !m.interleaves() && m.team <= warp) {
		return 0
	}
	return m.cluster * m.threads / m.team
}

// foldSlots gives one for each team in each warp.
func (cuda) foldSlots(threads, team int, adjacent bool) int {
	if adjacent {
		return threads / warp
	}
	return threads / warp * min(threads/team, warp)
}

func (cuda) rowCoordinate(coordinate string) string { return coordinate }

func (cuda) rowOffset(sum string) string { return "int(" + sum + ")" }

func (cuda) rowIndex(element string) string { return element }
