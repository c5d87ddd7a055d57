package nn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/files/printable"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/inspect"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Summary describes a model on inputs of some shapes. It prints as a table.
type Summary struct {
	Layers []LayerSummary
	// Parameters counts the elements of all that the model uses, once each, and Trainable
	// those that are not frozen.
	Parameters, Trainable int
	ParameterBytes        int
	// Operations and OutputBytes are the sums over the layers.
	Operations  int64
	OutputBytes int
}

// LayerSummary is an op that has parameters or products.
type LayerSummary struct {
	// Name is what its parameters' names have in common.
	Name, Op, Site string
	Shape          tensor.Shape // of its output
	Parameters     int
	// Operations counts the multiplications and additions in the products and convolutions
	// of its forward pass. Training takes about three times as many.
	Operations  int64
	OutputBytes int
}

// Summarize describes a model in evaluation mode, without running it. Only the inputs'
// types and shapes matter.
func Summarize[M graph.Model](model M, inputs ...tensor.Tensor) (Summary, error) {
	if model == nil {
		return Summary{}, errors.New("the model is nil")
	}
	arrays, err := tensors.Arrays(nil, inputs)
	if err != nil {
		return Summary{}, err
	}
	layers, used, err := inspect.Layers(func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node {
		return graph.Apply(model, g, in...)
	}, arrays)
	if err != nil {
		return Summary{}, err
	}
	s := Summary{Parameters: elements(used...)}
	for _, p := range used {
		s.ParameterBytes += p.Type().Bytes()
		if !(*graph.Parameter)(p.(*variables.Parameter)).Frozen() {
			s.Trainable += elements(p)
		}
	}
	for _, l := range layers {
		s.Layers = append(s.Layers, LayerSummary{
			Name:        layerName(l.Parameters),
			Op:          l.Op,
			Site:        l.Site,
			Shape:       tensor.Shape(slices.Clone(l.Result.Shape)),
			Parameters:  elements(l.Parameters...),
			Operations:  l.Operations,
			OutputBytes: l.Result.Bytes(),
		})
		s.Operations += l.Operations
		s.OutputBytes += l.Result.Bytes()
	}
	return s, nil
}

func elements(parameters ...nodes.Parameter) (count int) {
	for _, p := range parameters {
		count += p.Type().Shape.Size()
	}
	return count
}

// layerName returns the innermost module that holds all the parameters, or else the first's name.
func layerName(parameters []nodes.Parameter) string {
	if len(parameters) == 0 {
		return ""
	}
	name := parameters[0].Name()
	for end := strings.LastIndex(name, "."); end > 0; end = strings.LastIndex(name[:end], ".") {
		outside := func(p nodes.Parameter) bool { return !strings.HasPrefix(p.Name(), name[:end+1]) }
		if !slices.ContainsFunc(parameters, outside) {
			return name[:end]
		}
	}
	if len(parameters) > 1 {
		return name + ", …"
	}
	return name
}

func (s Summary) String() string {
	mega := func(operations int64) float64 { return float64(operations) / 1e6 }
	mib := func(bytes int) float64 { return float64(bytes) / (1 << 20) }
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "layer\top\toutput\t parameters\t     MFLOP\t     MiB\tsite")
	for _, l := range s.Layers {
		fmt.Fprintf(table, "%s\t%s\t%v\t%11d\t%10.2f\t%8.2f\t%s\n",
			cmp.Or(printable.Text(l.Name), "-"), printable.Text(l.Op), []int(l.Shape), l.Parameters, mega(l.Operations), mib(l.OutputBytes), l.Site)
	}
	table.Flush()
	fmt.Fprintf(&text, "%d parameters (%d trainable) in %.2f MiB; %.2f MFLOP; %.2f MiB of outputs\n",
		s.Parameters, s.Trainable, mib(s.ParameterBytes), mega(s.Operations), mib(s.OutputBytes))
	return text.String()
}
