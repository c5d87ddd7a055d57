package stockops

import (
	"runtime"
	"slices"
	"sync"
	_ "unsafe" // for go:linkname
	"weak"

	"gorgonia.org/gorgonia"
)

// history is what a graph's lists tell of how it was built.
type history struct {
	uses map[*gorgonia.Node]gorgonia.Nodes
	// entries counts a node among the leaves, or among the uses of its first operand.
	entries map[*gorgonia.Node]int
	rescued map[int64]bool // see [rescue]
}

func readHistory(g *gorgonia.ExprGraph) history {
	h := history{uses: *graphUses(g), entries: map[*gorgonia.Node]int{}}
	if r, ok := rescues.Load(weak.Make(g)); ok {
		h.rescued = r.(*rescue).rebuilt
	}
	for _, n := range *graphLeaves(g) {
		h.entries[n]++
	}
	for operand, uses := range h.uses {
		if cap(uses) < 2 {
			continue
		}
		for _, n := range uses[:cap(uses)] {
			if n != nil && len(Children(n)) > 0 && Children(n)[0] == operand {
				h.entries[n]++
			}
		}
	}
	return h
}

// rebuilt reports whether n was asked for more than once.
func (h history) rebuilt(n *gorgonia.Node) bool {
	if h.rescued[n.ID()] {
		return true
	}
	if h.entries[n] < 2 {
		return false
	}
	once := 0
	for _, child := range Children(n) {
		if child == Children(n)[0] {
			once++
		}
	}
	return h.entries[n] > once
}

// sharesUse reports whether something computed from n was asked for twice.
func (h history) sharesUse(n *gorgonia.Node) bool { return slices.ContainsFunc(h.uses[n], h.rebuilt) }

// rescue is a history that was read in the midst of gorgonia.Grad, which first moves the
// repeated entries past their lists' ends and then writes over them. What comes between is
// the gradient of the op that joins the merged node's uses, and Gorgonia takes those of
// arithmetic from tables. So the tables' functions are wrapped, from the program's start.
type rescue struct {
	rebuilt map[int64]bool // by ID, since nodes would keep their graph alive
	nextID  int64          // of the graph, when it was read
}

var rescues sync.Map // from weak pointers to graphs

// The tables have these lengths in Gorgonia v0.9.18.
var (
	//go:linkname binaryGradients gorgonia.org/gorgonia.ʘBinOpDiffExprs
	binaryGradients [11]func(x, y, z, dz *gorgonia.Node) (gorgonia.Nodes, error)
	//go:linkname productGradients gorgonia.org/gorgonia.āBinOpDiffExprs
	productGradients [5]func(transposeX, transposeY bool, x, y, z, dz *gorgonia.Node) (gorgonia.Nodes, error)
	//go:linkname unaryGradients gorgonia.org/gorgonia.ʘUnaryOpDiffExprs
	unaryGradients [20]func(x, y, dy *gorgonia.Node) (*gorgonia.Node, error)
)

func init() {
	for i, gradient := range binaryGradients {
		binaryGradients[i] = func(x, y, z, dz *gorgonia.Node) (gorgonia.Nodes, error) {
			rescueHistory(z)
			return gradient(x, y, z, dz)
		}
	}
	for i, gradient := range productGradients {
		productGradients[i] = func(transposeX, transposeY bool, x, y, z, dz *gorgonia.Node) (gorgonia.Nodes, error) {
			rescueHistory(z)
			return gradient(transposeX, transposeY, x, y, z, dz)
		}
	}
	for i, gradient := range unaryGradients {
		unaryGradients[i] = func(x, y, dy *gorgonia.Node) (*gorgonia.Node, error) {
			rescueHistory(y)
			return gradient(x, y, dy)
		}
	}
}

// rescueHistory reads the history of a node's graph, unless that has been done since it was added.
func rescueHistory(differentiated *gorgonia.Node) {
	g := differentiated.Graph()
	key := weak.Make(g)
	earlier, known := rescues.Load(key)
	if g == nil || known && differentiated.ID() < earlier.(*rescue).nextID {
		return
	}
	h := readHistory(g)
	r := &rescue{rebuilt: map[int64]bool{}, nextID: NextID(g)}
	for _, n := range g.AllNodes() {
		if h.rebuilt(n) {
			r.rebuilt[n.ID()] = true
		}
	}
	rescues.Store(key, r)
	if !known {
		runtime.AddCleanup(g, func(key any) { rescues.Delete(key) }, any(key))
	}
}
