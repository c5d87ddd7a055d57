package cu

import (
	"slices"
	"unsafe"
)

type (
	// Graph is recorded work.
	Graph uintptr
	// Node is a kernel or a copy in a graph.
	Node uintptr
	// Executable is a graph that is ready to launch.
	Executable uintptr
)

// The relaxed mode lets libraries load their kernels on first use, and other
// goroutines allocate meanwhile.
const relaxedCapture = 2

// CaptureGraph returns, instead of running it, the work that record queues on s.
func (s Stream) CaptureGraph(record func() error) (Graph, error) {
	if err := cuStreamBeginCapture(s, relaxedCapture).err("cuStreamBeginCapture"); err != nil {
		return 0, err
	}
	err := record()
	var g Graph
	if end := cuStreamEndCapture(s, &g).err("cuStreamEndCapture"); err == nil {
		err = end
	}
	if err != nil && g != 0 {
		cuGraphDestroy(g)
		g = 0
	}
	return g, err
}

// Embed adds a copy of a graph to what s is capturing.
func (s Stream) Embed(child Graph) error {
	parent, frontier, err := s.capturing()
	if err != nil {
		return err
	}
	var node Node
	added := cuGraphAddChildGraphNode(&node, parent, unsafe.SliceData(frontier), len(frontier), child)
	if err := added.err("cuGraphAddChildGraphNode"); err != nil {
		return err
	}
	return s.SetFrontier([]Node{node})
}

// Instantiate makes the graph ready to launch.
func (g Graph) Instantiate() (Executable, error) {
	var x Executable
	err := cuGraphInstantiate(&x, g, 0).err("cuGraphInstantiate")
	return x, err
}

// Destroy frees the graph.
func (g Graph) Destroy() error { return cuGraphDestroy(g).err("cuGraphDestroy") }

// Frontier returns the nodes that the next captured one will wait for.
func (s Stream) Frontier() ([]Node, error) {
	_, frontier, err := s.capturing()
	return frontier, err
}

// capturing returns the graph that s is capturing, and its frontier.
func (s Stream) capturing() (Graph, []Node, error) {
	var (
		state int32
		g     Graph
		nodes *Node
		count int
	)
	if err := cuStreamGetCaptureInfo(s, &state, nil, &g, &nodes, &count).err("cuStreamGetCaptureInfo"); err != nil {
		return 0, nil, err
	}
	return g, slices.Clone(unsafe.Slice(nodes, count)), nil
}

// SetFrontier makes the next captured node wait for these alone.
func (s Stream) SetFrontier(nodes []Node) error {
	const replace = 1
	return cuStreamUpdateCaptureDependencies(s, unsafe.SliceData(nodes), len(nodes), replace).err("cuStreamUpdateCaptureDependencies")
}

// Launch queues the graph.
func (x Executable) Launch(s Stream) error {
	return quick(cuGraphLaunch, uintptr(x), uintptr(s)).err("cuGraphLaunch")
}

// Destroy frees the graph.
func (x Executable) Destroy() error { return cuGraphExecDestroy(x).err("cuGraphExecDestroy") }
