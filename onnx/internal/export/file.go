package export

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// file is what a graph shares with its subgraphs.
type file struct {
	main   *pb.Graph
	names  map[ir.Storage]string
	taken  map[string]bool
	serial int

	constants     []*ir.Value // the initializers, yet to be computed
	constantNames []string
	// identities numbers the constant expressions, so that branches share weights.
	identities   map[string]int
	initializers map[[2]int]string // by a node's identity and the index of its result
	zeroOwners   map[string]string // the weights that first took each zero point

	doubts [][]int // sizes at which the file may be wrong
}

func newFile(names map[ir.Storage]string) *file {
	return &file{
		names:        names,
		taken:        map[string]bool{},
		identities:   map[string]int{},
		initializers: map[[2]int]string{},
		zeroOwners:   map[string]string{},
	}
}

func (f *file) newGraph() *pb.Graph { return &pb.Graph{Name: f.fresh("graph")} }

func (f *file) claim(name string) string {
	if name == "" || f.taken[name] {
		ir.Failf("the name %q is empty or given twice", name)
	}
	f.taken[name] = true
	return name
}

// fresh returns an unused name that starts with stem.
func (f *file) fresh(stem string) string {
	name := stem
	for f.taken[name] {
		f.serial++
		name = fmt.Sprint(stem, "_", f.serial)
	}
	return f.claim(name)
}

// initializer returns the name of a value that depends on no input. It takes
// that of the first named variable that it is made of.
func (f *file) initializer(v *ir.Value) string {
	order := ir.Sorted(v)
	key := [2]int{f.identify(order), v.Index}
	if name, known := f.initializers[key]; known {
		return name
	}
	stem := "constant"
	for _, n := range slices.Backward(order) {
		stem = cmp.Or(f.names[ir.StorageOf(n)], stem)
	}
	name := f.fresh(stem)
	f.initializers[key] = name
	f.constants = append(f.constants, v)
	f.constantNames = append(f.constantNames, name)
	return name
}

// identify returns a number that the last of some sorted nodes shares with those
// that compute the same from the same sources.
func (f *file) identify(order []*ir.Node) int {
	numbers := map[*ir.Node]int{}
	for _, n := range order {
		var text string
		if literal := ir.LiteralOf(n); literal != nil {
			text = fmt.Sprintf("%v %x", literal.Type(), sha256.Sum256(literal.Array().Data))
		} else if storage := ir.StorageOf(n); storage != nil {
			text = fmt.Sprint(storage.ID())
		} else {
			text = fmt.Sprintf("%#v", n.Op)
		}
		for i, v := range n.In {
			if v != nil {
				text += fmt.Sprintf(" %d=%d.%d", i, numbers[v.Node], v.Index)
			}
		}
		if _, known := f.identities[text]; !known {
			f.identities[text] = len(f.identities)
		}
		numbers[n] = f.identities[text]
	}
	return numbers[order[len(order)-1]]
}

func intVector(values []int) *ir.Value {
	a := ir.NewArray(ir.TypeOf(ir.Int64, len(values)))
	for i, v := range values {
		a.SetInt(i, int64(v))
	}
	return ir.Constant(a)
}

func (f *file) ints(values ...int) string { return f.initializer(intVector(values)) }

// attributes maps names to an int, float64 or string, a list of one of those, or
// a graph.
type attributes map[string]any

func (as attributes) encode() []*pb.Attribute {
	var out []*pb.Attribute
	for _, name := range slices.Sorted(maps.Keys(as)) {
		a := &pb.Attribute{Name: name}
		switch v := as[name].(type) {
		case int:
			a.Kind, a.Int = pb.Attribute_INT, new(int64(v))
		case float64:
			a.Kind, a.Float = pb.Attribute_FLOAT, new(float32(v))
		case string:
			a.Kind, a.Text = pb.Attribute_STRING, v
		case []string:
			a.Kind, a.Texts = pb.Attribute_STRINGS, v
		case []float32:
			a.Kind, a.Floats = pb.Attribute_FLOATS, v
		case *pb.Graph:
			a.Kind, a.Graph = pb.Attribute_GRAPH, v
		case []int:
			a.Kind = pb.Attribute_INTS
			for _, i := range v {
				a.Ints = append(a.Ints, int64(i))
			}
		}
		out = append(out, a)
	}
	return out
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
