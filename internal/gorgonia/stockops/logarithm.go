package stockops

import (
	"reflect"
	"runtime"
	"strings"
	_ "unsafe" // for go:linkname

	"gorgonia.org/gorgonia"
)

// Two of the rewrites with which gorgonia.Log avoids overflow damage its operand:
// one turns a softmax itself into a log-softmax, and one frees s = 1±x. The first
// leaves no trace, so the program is spared both from its start.
// gorgonia.UseNonStable would do that too, but would cost the tape machine all its
// other rewrites.

// rewrite returns a function of a node in a stabler form, or an error if it has none.
type rewrite = func(*gorgonia.Node) (*gorgonia.Node, error)

//go:linkname unaryRewrites gorgonia.org/gorgonia.unaryOpStabilizationFns
var unaryRewrites map[byte][]rewrite

func init() {
	for op, rewrites := range unaryRewrites {
		var harmless []rewrite
		for _, r := range rewrites {
			name := runtime.FuncForPC(reflect.ValueOf(r).Pointer()).Name()
			switch strings.TrimPrefix(name, gorgoniaPath+".") {
			case "logStabilization":
			case "logSoftmaxStabilization":
				harmless = append(harmless, sparingSoftmax(r))
			default:
				harmless = append(harmless, r)
			}
		}
		unaryRewrites[op] = harmless
	}
}

// sparingSoftmax takes the logarithm of a softmax, or of a product with one, and
// declines other nodes.
func sparingSoftmax(original rewrite) rewrite {
	_, declined := original(new(gorgonia.Node))
	return func(n *gorgonia.Node) (*gorgonia.Node, error) {
		if isSoftmax(n) {
			return logSoftmax(n)
		}
		factors := Children(n)
		if symbol(n) != "⊙" || !isSoftmax(factors[0]) && !isSoftmax(factors[1]) {
			return n, declined
		}
		first, err := gorgonia.Log(factors[0])
		if err != nil {
			return nil, err
		}
		second, err := gorgonia.Log(factors[1])
		if err != nil {
			return nil, err
		}
		return gorgonia.Add(first, second)
	}
}

// logarithmSalt sets a log-softmax's hash apart from its softmax's.
const logarithmSalt = 0x9e3779b9

// logSoftmax returns the logarithm of a softmax as a node of its own.
func logSoftmax(p *gorgonia.Node) (*gorgonia.Node, error) {
	g, x := p.Graph(), Children(p)[0]
	hash := p.Hashcode() + logarithmSalt
	if known := (*graphByHash(g))[hash]; known != nil && isLogSoftmax(known) && Children(known)[0] == x {
		return known, nil
	}
	// The op can be had only from a node, which in g would be merged with p.
	elsewhere := gorgonia.NewUniqueNode(gorgonia.WithType(x.Type()), gorgonia.WithShape(x.Shape()...), gorgonia.In(gorgonia.NewGraph()))
	model, err := gorgonia.LogSoftMax(elsewhere, private[int](p.Op(), "axis"))
	if err != nil {
		return nil, err
	}
	withHash := func(n *gorgonia.Node) {
		*nodeHash(n) = hash
		*nodeIsHashed(n) = true
	}
	return Add(g,
		gorgonia.WithType(p.Type()), gorgonia.WithShape(p.Shape()...),
		gorgonia.WithOp(model.Op()), gorgonia.WithChildren(gorgonia.Nodes{x}), withHash,
	), nil
}
