package stockops

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"sync"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// CheckScript is [Check] for a graph that cannot be built again under a [Separator]. It
// also fails at the nodes that only a second build could tell from others.
func CheckScript(g *gorgonia.ExprGraph, nodes gorgonia.Nodes) {
	Check(g, nodes)
	read := readings(g)
	for _, n := range nodes {
		switch {
		case kind(n.Op()) == "constantTensor" && read[n] > 1 && isElided(fmt.Sprint(n.Value())):
			ir.Failf("a constant of type %v has several uses, and Gorgonia merges large constants that differ only where printing "+
				"leaves elements out; use ops.Constant, or gorgonia.NodeFromAny with a name", must(TypeOf(n)))
		case isPool1D(n) && mayAveragePool1D():
			ir.Failf("this program has gorgonia.AveragePool1D, which builds a max pool, so %s may be meant as either; "+
				"use AveragePool2D for the average, or MaxPool2D with four paddings for the maximum", n.Name())
		}
	}
}

// readings counts, for each node, the times that the user's own nodes were given its elements.
func readings(g *gorgonia.ExprGraph) map[*gorgonia.Node]int {
	h := readHistory(g)
	counts := map[*gorgonia.Node]int{}
	own := map[*gorgonia.Node]bool{}
	for _, n := range slices.Backward(g.AllNodes()) {
		isResult := len(h.uses[n]) == 0 && !IsGradient(n)
		if !isResult && !own[n] && n.Deriv() == nil || kind(n.Op()) == "sizeOp" {
			continue
		}
		for _, operand := range Children(n) {
			own[operand] = !IsGradient(operand)
			counts[operand]++
			if h.rebuilt(n) {
				counts[operand]++
			}
		}
	}
	return counts
}

// mayAveragePool1D reports whether the program can have called gorgonia.AveragePool1D. That
// leaves nothing in a graph, but the linker keeps a function's name only if it is used.
var mayAveragePool1D = sync.OnceValue(func() bool {
	path, err := os.Executable()
	if err != nil {
		return true
	}
	program, err := os.ReadFile(path)
	has := func(function string) bool { return bytes.Contains(program, []byte(gorgoniaPath+"."+function+"\x00")) }
	return err != nil || has("AveragePool1D") || !has("MaxPool2D")
})
