package stockops

import (
	"gorgonia.org/gorgonia"
)

// What a graph and its nodes keep to themselves.
var (
	nodeChildren = field[gorgonia.Node, gorgonia.Nodes]("children")
	nodeName     = field[gorgonia.Node, string]("name")
	nodeGroup    = field[gorgonia.Node, string]("group")
	nodeID       = field[gorgonia.Node, int64]("id")
	nodeHash     = field[gorgonia.Node, uint32]("hash")
	nodeIsHashed = field[gorgonia.Node, bool]("hashed")

	graphNodes     = field[gorgonia.ExprGraph, gorgonia.Nodes]("all")
	graphConstants = field[gorgonia.ExprGraph, gorgonia.Nodes]("constants")
	graphNextID    = field[gorgonia.ExprGraph, uint]("counter")
	graphPlaces    = field[gorgonia.ExprGraph, map[int64]int]("byID")
	// A hash that several nodes have is nil in the first of these, and they are
	// listed in the second.
	graphByHash     = field[gorgonia.ExprGraph, map[uint32]*gorgonia.Node]("byHash")
	graphCollisions = field[gorgonia.ExprGraph, map[uint32]gorgonia.Nodes]("evac")
	// A node is entered in these each time that it is built, even if it is merged.
	graphLeaves = field[gorgonia.ExprGraph, gorgonia.Nodes]("leaves")
	graphUses   = field[gorgonia.ExprGraph, map[*gorgonia.Node]gorgonia.Nodes]("to")
)

// Children returns a node's operands. The graph's own From searches all nodes
// for each, and goes wrong once one has been removed.
func Children(n *gorgonia.Node) gorgonia.Nodes { return *nodeChildren(n) }

// IsNamed reports whether the user has given a node a name.
func IsNamed(n *gorgonia.Node) bool { return *nodeName(n) != "" }

// NextID returns the ID of the next node in g. IDs grow as nodes are added.
func NextID(g *gorgonia.ExprGraph) int64 { return int64(*graphNextID(g)) }

// Add is [gorgonia.NewUniqueNode] in a time that does not grow with the graph.
func Add(g *gorgonia.ExprGraph, options ...gorgonia.NodeConsOpt) *gorgonia.Node {
	announce(g)
	return gorgonia.NewUniqueNode(append(options, gorgonia.In(g))...)
}

// Numbered gives a new node a hash that no other number leads to. Gorgonia would print the
// node's type to make one, which takes longer than all else that adding it does.
func Numbered(number uint64) gorgonia.NodeConsOpt {
	const odd = 0x9e3779b1
	return func(n *gorgonia.Node) {
		*nodeHash(n) = uint32(number) * odd
		*nodeIsHashed(n) = true
	}
}

// announce tells g where its next node will be, which it would search all nodes for.
func announce(g *gorgonia.ExprGraph) { (*graphPlaces(g))[NextID(g)] = len(g.AllNodes()) }

// Collides reports whether a node with these options would hash like one in g.
func Collides(g *gorgonia.ExprGraph, options ...gorgonia.NodeConsOpt) bool {
	var n gorgonia.Node
	for _, option := range options {
		option(&n)
	}
	_, taken := (*graphByHash(g))[n.Hashcode()]
	return taken
}

// isConstant reports whether n came from [gorgonia.NewConstant].
func isConstant(n *gorgonia.Node) bool {
	_, constant := n.Op().(interface{ Value() gorgonia.Value })
	return constant
}

// IsComputed reports whether a node gets its value from a run.
func IsComputed(n *gorgonia.Node) bool { return n.Op() != nil && !isConstant(n) && !IsStatement(n) }
