package opencl

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Supports implements [driver.Device].
func (d *Device) Supports(call driver.Call) bool {
	switch op := call.Op.(type) {
	case ir.MatMul, ir.Conv:
		_, rectifier := op.(ir.Product).Ending()
		return rectifier == ir.Rectifier{}
	case ir.FusedScan:
		return !op.Scan.Stops && len(d.scanCandidates(op, call)) > 0
	case ir.Pool:
		return op.Taps() <= maxTaps
	case ir.PoolGrad:
		return op.Taps() <= maxTaps
	case ir.Fused, ir.Gather, ir.Scatter, ir.ArgSort, ir.ConvDataGrad, ir.ConvFilterGrad:
		return true
	default:
		return false
	}
}

// Candidates implements [driver.Device].
func (d *Device) Candidates(task driver.Task) ([]driver.Candidate, error) {
	if len(task) == 0 {
		return nil, errors.New("the task has no call")
	}
	call := task[0]
	if !d.chip.HasFloat64 && needsFloat64(call) {
		return nil, fmt.Errorf("%s has no float64; use float32 or another device", d.chip.Name)
	}
	only := func(name string, build func(*builder) *kernel) ([]driver.Candidate, error) {
		c := d.candidate(name, build)
		c.Trusted = true
		return []driver.Candidate{c}, nil
	}
	switch op := call.Op.(type) {
	case ir.Fused:
		return only("generated", func(b *builder) *kernel { return b.fused(op, call.In) })
	case ir.MatMul, ir.Conv, ir.ConvDataGrad, ir.ConvFilterGrad:
		return d.productCandidates(productsIn(call)), nil
	case ir.FusedScan:
		return d.scanCandidates(op, call), nil
	case ir.Pool, ir.PoolGrad, ir.Gather:
		return only("direct", func(b *builder) *kernel { return b.plain(d.plainTarget().Program(call)) })
	case ir.ArgSort:
		return only("bitonic", func(b *builder) *kernel { return b.plain(d.plainTarget().Program(call)) })
	case ir.Scatter:
		if max(op.N, call.In[0].Shape[1]) > maxScattered {
			return nil, fmt.Errorf("OpenCL scatters along at most %d elements", maxScattered)
		}
		return only("sorted", func(b *builder) *kernel { return b.scatter(op, call) })
	default:
		return nil, errors.ErrUnsupported
	}
}

func needsFloat64(call driver.Call) bool {
	var loops []ir.Loop
	switch op := call.Op.(type) {
	case ir.Fused:
		loops = op.Loops
	case ir.FusedScan:
		for _, stage := range op.Step.Stages {
			loops = append(loops, stage.Loops...)
		}
	}
	isFloat64 := func(t ir.Type) bool { return t.DType == ir.Float64 }
	return slices.ContainsFunc(slices.Concat(call.In, call.Out), isFloat64) || slices.ContainsFunc(loops, computesInFloat64)
}

func computesInFloat64(l ir.Loop) bool {
	return slices.ContainsFunc(l.Body, func(in ir.Instr) bool { return in.DType == ir.Float64 })
}
