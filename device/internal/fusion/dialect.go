package fusion

import "github.com/volute-ml/volute/internal/ir"

// dialect spells what CUDA C, with its templates, and OpenCL C, with its address spaces,
// say differently. A pack is V elements.
type dialect interface {
	// function wraps the code of one loop, and kernel those of a launch.
	function(e *emitter) string
	kernel(l Launch, kinds []kind, mainIsLight bool) string

	typeName(d ir.DType) string
	divisorType(index ir.DType) string
	pack(d ir.DType) string
	// inferredPack is pack for a variable with an initializer.
	inferredPack(d ir.DType) string

	// call applies a header's function to operands of a type, and callAs one whose type
	// does not follow from its operands.
	call(name string, d ir.DType, args ...string) string
	callAs(name string, d ir.DType, args ...string) string
	literal(d ir.DType, bits uint64) string

	// pointer returns the address of an array's element, which it adds to the arguments.
	pointer(a *arguments, name string, to array, element int) string
	loadVector(v vector) string
	storeVector(v vector, value string) string
	// sharedArray and sharedRows declare a pointer to an offset in shared memory: to
	// elements, and to rows of packs.
	sharedArray(name string, d ir.DType, offset int) string
	sharedRows(name string, d ir.DType, length, offset int) string

	declareTeam(size int, adjacent bool) string
	// ofTeam qualifies "COUNT", "index()" or "member()".
	ofTeam(name string) string
	// firstMembers heads a block that a team's first V members run, each with its number as j.
	firstMembers() string

	runningType(f fold) string
	startFold(f fold) string
	take(f fold, running, value string) string
	// foldTeam encloses code that one member of a team runs with the total of each values[j].
	foldTeam(f fold, values string, count int) (head, tail string)
	// shareTeam replaces each values[j] of every member with the team's total.
	// A row has a team in each block of a cluster, and they exchange totals at an offset in
	// shared memory.
	shareTeam(f fold, values string, count, cluster, offset int) string
	// exchangeSlots returns the values that lie at that offset for each total.
	exchangeSlots(m *mapping) int
	// foldSlots returns the values that a block passes through shared memory for each total.
	foldSlots(threads, team int, adjacent bool) int

	// These give their types to the parts of a [RowCode]'s offset: to one unsigned coordinate,
	// to the sum of all, and to that as the value of an [ir.Index].
	rowCoordinate(coordinate string) string
	rowOffset(sum string) string
	rowIndex(element string) string
}

// vector is where a pack lies.
type vector struct {
	dtype   ir.DType
	address string
	stride  string // empty for aligned neighbours
	shared  bool
}

func (v vector) arguments() string {
	if v.stride == "" {
		return v.address
	}
	return v.address + ", " + v.stride
}

// fold is one of a reduction's results.
type fold struct {
	fn    ir.Fn
	dtype ir.DType
	long  bool // whether a sum must mind its rounding errors
}

// apply returns the expression for a register that is a function of others.
func apply(d dialect, body []ir.Instr, r int, register func(int) string) string {
	in := body[r]
	args := make([]string, in.Fn.Arity())
	for i := range args {
		args[i] = register(in.Args[i])
	}
	if in.Fn == ir.Cast {
		return d.callAs("Cast", in.DType, args...)
	}
	last := body[in.Args[len(args)-1]]
	return d.call(in.Fn.String(), last.DType.Compute(), args...)
}
