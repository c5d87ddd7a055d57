package onnx

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/operator"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// WriteDOT draws the model for Graphviz. Edges bear the names of their values,
// which [From] and [Until] take, and unsupported operators are red.
func (s *Summary) WriteDOT(w io.Writer) error {
	p := &picture{}
	p.text.WriteString("digraph model {\nnode [shape=box fontname=sans]\nedge [fontname=sans fontsize=10]\n")
	var unsupported *UnsupportedError
	if errors.As(s.Fault, &unsupported) {
		p.unsupported = unsupported.Operators
	}
	p.draw(s.graph, map[string]drawn{})
	_, err := fmt.Fprintf(w, "%s%s}\n", &p.text, &p.edges)
	return err
}

type picture struct {
	// An edge written within a cluster would pull both its ends into it.
	text, edges bytes.Buffer
	boxes       int
	unsupported []string
}

// drawn is the box that a value comes from or, for a constant, its shape.
type drawn struct {
	box   int
	shape string
}

var dotEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

// dotText quotes lines so that Graphviz shows them as they are, cut short.
func dotText(lines ...string) string {
	for i, line := range lines {
		printable := func(r rune) rune {
			if unicode.IsPrint(r) {
				return r
			}
			return unicode.ReplacementChar
		}
		lines[i] = dotEscapes.Replace(fmt.Sprintf("%.120s", strings.Map(printable, line)))
	}
	return `"` + strings.Join(lines, `\n`) + `"`
}

func (p *picture) box(style string, lines ...string) int {
	p.boxes++
	fmt.Fprintf(&p.text, "n%d [label=%s %s]\n", p.boxes, dotText(lines...), style)
	return p.boxes
}

// draw returns the boxes of g's outputs.
func (p *picture) draw(g *pb.Graph, outer map[string]drawn) (outputs []int) {
	values := maps.Clone(outer)
	for _, t := range g.Initializers {
		values[t.Name] = drawn{shape: fmt.Sprint(t.Dims)}
	}
	for _, in := range describe(operator.FedInputs(g)) {
		values[in.Name] = drawn{box: p.box("shape=ellipse", in.Name, in.Type())}
	}
	boxes := make([]int, len(g.Nodes))
	for i, n := range g.Nodes {
		d := drawn{}
		if n.Op == "Constant" && len(n.Attributes) == 1 {
			d.shape = fmt.Sprint(n.Attributes[0].Tensor.GetDims())
		} else {
			d.box = p.operator(n, values)
		}
		for _, name := range n.Outputs {
			values[name], boxes[i] = d, d.box
		}
	}
	delete(values, "")
	for i, n := range g.Nodes {
		p.connect(n, boxes[i], values)
	}
	for _, out := range describe(g.Outputs) {
		outputs = append(outputs, p.box("shape=ellipse", out.Name, out.Type()))
		p.edge(values[out.Name].box, outputs[len(outputs)-1], "")
	}
	return outputs
}

func (p *picture) operator(n *pb.Node, values map[string]drawn) int {
	name, style := flow.OperatorName(n), "style=rounded"
	if slices.ContainsFunc(p.unsupported, func(u string) bool { return u == name || strings.HasPrefix(u, name+" ") }) {
		style = "style=filled fillcolor=tomato"
	}
	var shapes []string
	for _, in := range n.Inputs {
		if shape := values[in].shape; shape != "" && shape != "[]" {
			shapes = append(shapes, shape)
		}
	}
	if shapes == nil {
		return p.box(style, name)
	}
	return p.box(style, name, strings.Join(shapes, " "))
}

func (p *picture) connect(n *pb.Node, box int, values map[string]drawn) {
	for _, in := range n.Inputs {
		p.edge(values[in].box, box, in)
	}
	for _, a := range n.Attributes {
		if a.Graph != nil {
			fmt.Fprintf(&p.text, "subgraph cluster%d {\nlabel=%s\n", p.text.Len(), dotText(a.Name))
			outputs := p.draw(a.Graph, values)
			p.text.WriteString("}\n")
			for _, out := range outputs {
				p.edge(out, box, "")
			}
		}
	}
}

func (p *picture) edge(from, to int, label string) {
	if from != 0 && to != 0 {
		fmt.Fprintf(&p.edges, "n%d -> n%d [label=%s]\n", from, to, dotText(label))
	}
}
