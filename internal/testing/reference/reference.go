// Package reference evaluates every op with plain loops, for tests to compare
// devices and compiler passes against.
//
// Floats are computed in float64 and rounded once, to the result's type.
// Integers are exact. The package shares no arithmetic with any device.
package reference

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/volute-ml/volute/internal/ir"
)

// Eval returns the results of op on in, where the zero Array is an absent
// operand. An opaque result has no data: a gradient op computes the forward
// pass again.
func Eval(op ir.Op, in ...ir.Array) ([]ir.Array, error) {
	types := make([]ir.Type, len(in))
	for i, a := range in {
		types[i] = a.Type
	}
	results, err := ir.Infer(op, types)
	if err != nil {
		return nil, err
	}
	out := make([]ir.Array, len(results))
	for i, t := range results {
		if t.Present() {
			out[i] = ir.NewArray(t)
		}
	}
	switch op := op.(type) {
	case ir.Variable:
		out[0], err = op.Storage.Load()
		return out, err
	case ir.Custom:
		return in[op.Inputs:], nil
	case ir.FusedScan:
		fusedScan(op, in, out)
		return out, nil
	case ir.Joint:
		return joint(op, in, out)
	case ir.ImageScan:
		return out, scan(op.Scan, in, out)
	case ir.While:
		return out, while(op, in, out)
	case ir.If:
		return out, branch(op, in, out)
	case ir.Scan:
		return out, scan(op, in, out)
	}
	if !evalKernel(op, in, out) && !evalModelOp(op, in, out) {
		return nil, fmt.Errorf("reference: %s has no value of its own", op.Name())
	}
	return out, nil
}

// Graph returns the values of roots. Bind gives the value of each node that
// stands for data from outside, such as an input or random numbers, and false
// for any other node. A variable that it does not bind has its stored value.
func Graph(roots []*ir.Value, bind func(*ir.Node) (ir.Array, bool)) ([]ir.Array, error) {
	results := map[*ir.Node][]ir.Array{}
	lookUp := func(values []*ir.Value) []ir.Array {
		arrays := make([]ir.Array, len(values))
		for i, v := range values {
			if v != nil {
				arrays[i] = results[v.Node][v.Index]
			}
		}
		return arrays
	}
	for _, n := range ir.Sorted(roots...) {
		if a, ok := bind(n); ok {
			if !a.Equal(n.Out[0].Type) {
				return nil, fmt.Errorf("reference: %v is bound to %v, want %v", n, a.Type, n.Out[0].Type)
			}
			results[n] = []ir.Array{a}
			continue
		}
		out, err := Eval(n.Op, lookUp(n.In)...)
		if err != nil {
			return nil, err
		}
		results[n] = out
	}
	return lookUp(roots), nil
}

// Inputs returns a binding for [Graph] that gives each ir.Input the array at
// its index.
func Inputs(arrays ...ir.Array) func(*ir.Node) (ir.Array, bool) {
	return func(n *ir.Node) (ir.Array, bool) {
		if op, ok := n.Op.(ir.Input); ok && op.Index < len(arrays) {
			return arrays[op.Index], true
		}
		return ir.Array{}, false
	}
}

func evalKernel(op ir.Op, in, out []ir.Array) bool {
	switch op := op.(type) {
	case ir.Fused:
		for _, l := range op.Loops {
			runLoop(l, in, out)
		}
	case ir.MatMul:
		matMul(op, in, out[0])
	case ir.StridedMatMul:
		matMul(op.Product, slices.Concat([]ir.Array{placed(in[0], op.Places[0]), placed(in[1], op.Places[1])}, in[2:]), out[0])
	case ir.Conv:
		conv(op, in, out[0])
	case ir.ConvDataGrad:
		convDataGrad(op, in[0], in[1], out[0])
	case ir.ConvFilterGrad:
		convFilterGrad(op, in[0], in[1], out[0])
	case ir.Pool:
		pool(op, in[0], out)
	case ir.PoolGrad:
		poolGrad(op, in[0], in[1], out[0])
	case ir.Pick:
		pick(op, in, out[0])
	case ir.IntConv:
		intConv(op, in, out[0])
	case ir.MaxLevels:
		maxLevels(op, in[0], out[0])
	case ir.Lookup:
		lookup(in, out[0])
	case ir.Quantize:
		quantize(in, out[0])
	case ir.Dequantize:
		dequantize(in, out[0])
	case ir.Gather:
		gather(in[0], in[1], out[0])
	case ir.Scatter:
		scatter(op, in[0], in[1], in[2], out[0])
	case ir.Cumulate:
		cumulate(op, in[0], out[0])
	case ir.ArgSort:
		argSort(op, in[0], out[0])
	case ir.CrossEntropy:
		crossEntropy(in[0], in[1], out[0], out[1])
	case ir.CTC:
		ctc(op, in, out)
	case ir.Attention:
		attention(op, in, out[0])
	case ir.AttentionGrad:
		attentionGrad(op, in, out)
	case ir.RNN:
		rnn(op.Recurrence, in, out)
	case ir.RNNGrad:
		rnnGrad(op.Recurrence, in, out)
	default:
		return false
	}
	return true
}

// joint evaluates the parts in turn.
func joint(op ir.Joint, in, out []ir.Array) (_ []ir.Array, err error) {
	d := ir.Divide(op, in, out)
	if op.Before.Present() {
		if d.Before.Out, err = Eval(op.Before.Op, d.Before.In...); err != nil {
			return nil, err
		}
		d.Core.In[op.Fed()] = ir.Array{Type: op.Core.In[op.Fed()], Data: d.Before.Out[op.Feed].Data}
	}
	if d.Core.Out, err = Eval(op.Core.Op, d.Core.In...); err != nil {
		return nil, err
	}
	if op.After.Present() {
		d.After.In[op.Drain] = ir.Array{Type: op.After.In[op.Drain], Data: d.Core.Out[0].Data}
		if d.After.Out, err = Eval(op.After.Op, d.After.In...); err != nil {
			return nil, err
		}
	}
	if op.Twin.Present() {
		d.Twin.In[op.Shared] = ir.Array{Type: op.Twin.In[op.Shared], Data: d.Core.In[op.Fed()].Data}
		d.Twin.Out, err = Eval(op.Twin.Op, d.Twin.In...)
	}
	_, out = d.Unite(op)
	return out, err
}

// floats returns a's elements, or nil if a is absent.
func floats(a ir.Array) []float64 {
	if !a.Present() {
		return nil
	}
	return a.Floats()
}

// store rounds values into a, unless a is absent.
func store(a ir.Array, values []float64) {
	if a.Present() {
		for i, v := range values {
			a.SetFloat(i, v)
		}
	}
}

// row returns row i of a matrix with rows of n elements, or nil for a nil
// matrix.
func row(m []float64, i, n int) []float64 {
	if m == nil {
		return nil
	}
	return m[i*n : (i+1)*n]
}

// at returns v[i], or otherwise if v is nil.
func at(v []float64, i int, otherwise float64) float64 {
	if v == nil {
		return otherwise
	}
	return v[i]
}

func dot(a, b []float64) float64 {
	sum := 0.0
	for i, v := range a {
		sum += v * b[i]
	}
	return sum
}

// addScaled adds scale*src to dst.
func addScaled(dst []float64, scale float64, src []float64) {
	for i, v := range src {
		dst[i] += scale * v
	}
}

// parallel calls f with 0 to n-1, on every processor.
func parallel(n int, f func(i int)) {
	var wg sync.WaitGroup
	workers := min(n, runtime.GOMAXPROCS(0))
	for w := range workers {
		wg.Go(func() {
			for i := w * n / workers; i < (w+1)*n/workers; i++ {
				f(i)
			}
		})
	}
	wg.Wait()
}
