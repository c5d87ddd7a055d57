package fusion

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// openCL is the dialect of the headers in device/opencl/kernels. They have each function
// once for each type, as in Add_float.
type openCL struct{}

func (openCL) function(e *emitter) string {
	parameters := "const Args a, u32 block, local u8* dynamic_shared"
	for i := range e.args.slots {
		parameters += fmt.Sprint(", global u8* buffer", i)
	}
	return fmt.Sprintf("#define I %s\n#define V %d\ntypedef struct ALIGNED(8) { %s } Args;\nINLINE void run(%s) {\n%s}\n#undef I\n#undef V\n",
		csource.Type(e.index.I), e.vector, strings.Join(e.args.fields, " "), parameters, e.Text())
}

func (openCL) kernel(l Launch, kinds []kind, _ bool) string {
	var functions, fields, parameters, calls strings.Builder
	last := kinds[len(kinds)-1].last()
	passed := 0
	for _, k := range kinds {
		fmt.Fprintf(&functions, "#define Args Args%d\n#define run run%[1]d\n%s#undef Args\n#undef run\n\n", k.first, k.parts[0].code)
		fmt.Fprintf(&fields, "  Args%d args%[1]d[%d];\n", k.first, len(k.parts))

		// An address cannot be kept in memory, so each loop picks its own from the parameters.
		buffers := make([]string, len(k.parts[0].arguments.slots))
		for i := range k.parts {
			for j := range buffers {
				fmt.Fprint(&parameters, ", global u8* b", passed)
				if i == 0 {
					buffers[j] = fmt.Sprint("b", passed)
				} else {
					buffers[j] = fmt.Sprintf("loop == %d ? b%d : %s", k.first+i, passed, buffers[j])
				}
				passed++
			}
		}
		call := fmt.Sprintf("run%d(p->args%[1]d[loop - %[1]d], block, (local u8*)shared, %s);", k.first, strings.Join(buffers, ", "))
		if k.last() < last {
			call = fmt.Sprintf("if (loop <= %d) %s else", k.last(), call)
		}
		fmt.Fprintf(&calls, "  %s\n", call)
	}
	return fmt.Sprintf(`#define THREADS %d

%stypedef struct {
  u32 first_block[%d];
%s} Params;

KERNEL %s(const global u8* restrict table, u64 offset%s) {
  local uint4 shared[%d];
  const global Params* p = (const global Params*)(table + offset);
  const int loop = last_at_most(p->first_block, %[3]d, GROUP);
  const u32 block = GROUP - (loop > 0 ? p->first_block[loop] : 0);
%[8]s}
`, l.Threads, &functions, last+1, &fields, Entry, &parameters, max(intmath.CeilDiv(l.Shared, 16), 1), &calls)
}

func (openCL) typeName(d ir.DType) string { return csource.OpenCLType(d) }

func (openCL) divisorType(index ir.DType) string { return "Divisor_" + csource.Type(index) }

func (openCL) pack(d ir.DType) string {
	return fmt.Sprintf("PACKED(Pack, %s, V)", csource.OpenCLType(d))
}

func (o openCL) inferredPack(d ir.DType) string { return o.pack(d) }

func (openCL) call(name string, d ir.DType, args ...string) string {
	return fmt.Sprintf("%s_%s(%s)", name, csource.OpenCLType(d), strings.Join(args, ", "))
}

func (o openCL) callAs(name string, d ir.DType, args ...string) string {
	return o.call(name, d, args...)
}

func (o openCL) literal(d ir.DType, bits uint64) string {
	return o.call("widen", d, o.call("from_bits", d, fmt.Sprintf("%#xul", bits)))
}

func (openCL) pointer(a *arguments, name string, to array, element int) string {
	offset := a.pointer("u64", name, to, element)
	return fmt.Sprintf("((global %s*)(buffer%d + %s))", csource.OpenCLType(to.dtype), slices.Index(a.slots, to.slot), offset)
}

// mover returns the function that loads or stores a vector.
func mover(verb string, v vector) string {
	switch {
	case v.shared:
		verb += "_local"
	case v.stride != "":
		verb += "_strided"
	}
	return fmt.Sprintf("PACKED(%s, %s, V)", verb, csource.OpenCLType(v.dtype))
}

func (openCL) loadVector(v vector) string {
	return fmt.Sprintf("%s(%s)", mover("load", v), v.arguments())
}

func (openCL) storeVector(v vector, value string) string {
	return fmt.Sprintf("%s(%s, %s)", mover("store", v), v.arguments(), value)
}

func (openCL) sharedArray(name string, d ir.DType, offset int) string {
	return fmt.Sprintf("local %s* %s = (local %[1]s*)(dynamic_shared + %[3]d)", csource.OpenCLType(d), name, offset)
}

func (o openCL) sharedRows(name string, d ir.DType, length, offset int) string {
	return fmt.Sprintf("local %s (*%s)[%d] = (local %[1]s (*)[%[3]d])(dynamic_shared + %d)", o.pack(d), name, length, offset)
}

func (openCL) declareTeam(size int, adjacent bool) string {
	return fmt.Sprintf("TEAM(%d, %t);", size, adjacent)
}

func (openCL) ofTeam(name string) string { return "team_" + strings.TrimSuffix(name, "()") }

func (openCL) firstMembers() string { return "for (int j = team_member; j < V; j += team_SIZE)" }

func (openCL) runningType(f fold) string { return "Running_" + csource.OpenCLType(f.dtype) }

func (o openCL) startFold(f fold) string {
	return o.call("running", f.dtype, o.literal(f.dtype, f.fn.Identity(f.dtype).Bits))
}

func (o openCL) take(f fold, running, value string) string {
	if f.long && f.fn == ir.Add && f.dtype.IsFloat() {
		return running + " = " + o.call("add_minding_errors", f.dtype, running, value)
	}
	return running + ".total = " + o.call(f.fn.String(), f.dtype, running+".total", value)
}

func (openCL) foldTeam(f fold, values string, count int) (head, tail string) {
	return fmt.Sprintf("FOLD_TEAM(%v_%s, %[2]s, %s, %d,", f.fn, csource.OpenCLType(f.dtype), values, count), ");"
}

func (openCL) shareTeam(f fold, values string, count, _, _ int) string {
	return fmt.Sprintf("SHARE_TEAM(%v_%s, %[2]s, %s, %d);", f.fn, csource.OpenCLType(f.dtype), values, count)
}

func (openCL) exchangeSlots(*mapping) int { return 0 }

func (openCL) foldSlots(threads, _ int, _ bool) int { return threads }

func (openCL) rowCoordinate(coordinate string) string { return "(I)(" + coordinate + ")" }

func (openCL) rowOffset(sum string) string { return "(" + sum + ")" }

func (openCL) rowIndex(element string) string { return "(i64)" + element }
