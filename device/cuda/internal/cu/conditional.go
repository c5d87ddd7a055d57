package cu

import "unsafe"

// The functions that drivers before CUDA 12.3 lack.
var (
	cuGraphConditionalHandleCreate func(c *Condition, g Graph, context uintptr, initial, flags uint32) status
	cuGraphAddNode                 func(n *Node, g Graph, after *Node, edges uintptr, count int, p *conditionalNode) status
	cuStreamBeginCaptureToGraph    func(s Stream, g Graph, after *Node, edges uintptr, count int, mode int32) status
)

var conditionalSymbols = map[string]any{
	"cuGraphConditionalHandleCreate": &cuGraphConditionalHandleCreate,
	"cuGraphAddNode_v2":              &cuGraphAddNode,
	"cuStreamBeginCaptureToGraph":    &cuStreamBeginCaptureToGraph,
}

// ConditionalsSince is the first version of CUDA whose graphs hold loops with
// copies and child graphs in them.
const ConditionalsSince = 12040

// Condition is what a kernel passes to cudaGraphSetConditional, to say whether a
// loop goes on.
type Condition uint64

// conditionalNode is CUgraphNodeParams for a conditional node.
type conditionalNode struct {
	nodeType  int32
	_         [3]int32
	condition Condition
	kind      int32
	bodyCount uint32
	bodies    *Graph
	context   uintptr
	_         [26]int64
}

// NewCondition returns a condition for a loop in the graph that s is capturing.
func (s Stream) NewCondition(context Context) (Condition, error) {
	parent, _, err := s.capturing()
	if err != nil {
		return 0, err
	}
	var c Condition
	err = cuGraphConditionalHandleCreate(&c, parent, context.handle, 0, 0).err("cuGraphConditionalHandleCreate")
	return c, err
}

// While adds a loop to what s is capturing, and returns its empty body, which
// belongs to the graph. Fill it with [Stream.CaptureInto].
func (s Stream) While(c Condition, context Context) (body Graph, err error) {
	const conditional, while = 13, 1
	parent, frontier, err := s.capturing()
	if err != nil {
		return 0, err
	}
	params := conditionalNode{nodeType: conditional, condition: c, kind: while, bodyCount: 1, context: context.handle}
	var node Node
	err = cuGraphAddNode(&node, parent, unsafe.SliceData(frontier), 0, len(frontier), &params).err("cuGraphAddNode")
	if err != nil {
		return 0, err
	}
	return *params.bodies, s.SetFrontier([]Node{node})
}

// CaptureInto adds to g the work that record queues on s.
func (s Stream) CaptureInto(g Graph, record func() error) error {
	if err := cuStreamBeginCaptureToGraph(s, g, nil, 0, 0, relaxedCapture).err("cuStreamBeginCaptureToGraph"); err != nil {
		return err
	}
	err := record()
	if end := cuStreamEndCapture(s, &g).err("cuStreamEndCapture"); err == nil {
		err = end
	}
	return err
}
