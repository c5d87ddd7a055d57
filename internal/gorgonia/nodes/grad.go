package nodes

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/attention"
	"github.com/volute-ml/volute/internal/ir/grad"
)

// Grad returns the gradient of a scalar by each of wrt.
func Grad(y *gorgonia.Node, wrt []*gorgonia.Node) []*gorgonia.Node { return GradOr(nil, y, wrt) }

// GradOr is [Grad], but fails with unreached, unless that is nil, if no gradient reaches any of wrt.
func GradOr(unreached error, y *gorgonia.Node, wrt []*gorgonia.Node) []*gorgonia.Node {
	if len(wrt) == 0 {
		return nil
	}
	ScopeOf(GraphOf(y)).gradients++
	return Op{
		Name:       "Grad",
		Results:    len(wrt),
		stockError: errors.New("graph.Grad needs Volute to run it; under Gorgonia's machines use gorgonia.Grad"),
		needs:      func(result int) []*gorgonia.Node { return []*gorgonia.Node{y, wrt[result]} },
		Build: func(in []*ir.Value) []*ir.Value {
			if in[0].Shape.Size() != 1 || slices.ContainsFunc(in, func(v *ir.Value) bool { return !v.DType.IsFloat() }) {
				ir.Failf("want one float, to differentiate by floats")
			}
			return in[1:]
		},
		lift: func(l *Lifter, in []*ir.Value) []*ir.Value {
			if l.recognizes {
				attention.RecognizeBeforeGradient(in[0], in[1:], l.scope.Supports)
			}
			gradients := grad.Of(in[:1], []*ir.Value{in[0].Like(1).Broadcast(in[0].Shape...)}, in[1:])
			reached := slices.ContainsFunc(gradients, func(dx *ir.Value) bool { return dx != nil })
			if !reached && unreached != nil {
				panic(unreached)
			}
			for i, dx := range gradients {
				gradients[i] = ir.Apply(ir.Identity{Exact: true}, grad.OrZeros(dx, in[1+i]))[0]
			}
			return gradients
		},
	}.On(append([]*gorgonia.Node{y}, wrt...)...)
}

// mayRecognize reports whether attention that is written out may give way to the op before a
// gradient is taken. Its scores then lead nowhere, so no other gradient must ask about them.
func (s *Scope) mayRecognize(g *gorgonia.ExprGraph) bool {
	return s.Supports != nil && s.gradients == 1 && !slices.ContainsFunc(g.AllNodes(), stockops.IsGradient)
}
