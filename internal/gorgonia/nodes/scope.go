package nodes

import (
	"runtime"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir/attention"
)

// Scope is what Volute knows about a graph besides its nodes. Like the graph, it
// is for one goroutine at a time. It points to nodes weakly, so as not to keep
// its graph alive.
type Scope struct {
	// AnySize asks ops for a form whose nodes do not depend on the sizes, in place
	// of the fastest for each, because the graph is being exported.
	AnySize bool
	// CompiledAt is the site of the ops that no code of the user's calls, as when a layer's
	// method is the whole model and is traced on the engine's own goroutine.
	CompiledAt string
	// Watching keeps what [Watch] has named in the IR, and Labelling puts the ops' names in
	// its sites. They are for graphs that are traced to be looked into.
	Watching, Labelling bool
	// Supports, unless nil, speaks for the device that the graph is traced for.
	Supports attention.Supports

	traced    bool // whether the graph is Volute's own, made to be compiled
	err       error
	serial    uint64  // counts Volute's nodes
	modes     []int64 // see mode.go
	gradients int     // counts the calls of [Grad]
	// hasTrainingLayer says that a layer has asked for the mode, and that was training.
	hasTrainingLayer bool
	sharedSite       string // see [AtOneSite]

	// These point to the graph, and are set only while it is being built.
	separator *stockops.Separator
	frame     *frame
	ended     *ended

	watches    []watch
	parameters []*use // in the order of their first use
	uses       map[Parameter]*use
	inputs     map[weak.Pointer[gorgonia.Node]]Parameter
}

// use is a parameter within a graph.
type use struct {
	parameter Parameter
	// input holds the elements as they are stored, node as users see them.
	input, node, assigned weak.Pointer[gorgonia.Node]
}

var scopes sync.Map // of weak.Pointer[gorgonia.ExprGraph] to *Scope

// ScopeOf returns a graph's scope.
func ScopeOf(g *gorgonia.ExprGraph) *Scope {
	if g == nil {
		return &Scope{}
	}
	key := weak.Make(g)
	scope, known := scopes.Load(key)
	if !known {
		scope, _ = scopes.LoadOrStore(key, &Scope{uses: map[Parameter]*use{}, inputs: map[weak.Pointer[gorgonia.Node]]Parameter{}})
		runtime.AddCleanup(g, func(key weak.Pointer[gorgonia.ExprGraph]) { scopes.Delete(key) }, key)
	}
	return scope.(*Scope)
}

// Err returns the first mistake that was made in building the graph.
func (s *Scope) Err() error { return s.err }

func (s *Scope) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// Parameters returns those that the graph uses.
func (s *Scope) Parameters() []Parameter {
	parameters := make([]Parameter, len(s.parameters))
	for i, u := range s.parameters {
		parameters[i] = u.parameter
	}
	return parameters
}

// ParameterOf returns the parameter that an input node stands for, or nil.
func (s *Scope) ParameterOf(input *gorgonia.Node) Parameter { return s.inputs[weak.Make(input)] }

// Input returns the input node that holds a used parameter's stored elements.
func (s *Scope) Input(p Parameter) *gorgonia.Node { return s.uses[p].input.Value() }
