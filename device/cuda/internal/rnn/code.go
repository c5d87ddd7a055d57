package rnn

import (
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// registerType returns the C type of an instruction's result.
func registerType(instr ir.Instr) string { return csource.Type(instr.DType.Compute()) }

// spelling is that of a step's loops.
var spelling = fusion.CUDARows

func argsOf(instr ir.Instr) []int { return instr.Args[:instr.Fn.Arity()] }

// Accuracy names how exactly a kernel computes its functions; see functions.cuh.
type Accuracy string

// The accuracies.
const (
	Exact            Accuracy = "EXACT"
	Approximate      Accuracy = "APPROXIMATE"
	approximateGates Accuracy = "APPROXIMATE_GATES"
)

// accuracyOf returns that of a step, which follows from the types that it reads and writes.
func accuracyOf(step *ir.RowStep) Accuracy {
	for _, t := range step.Buffers {
		if t.DType.IsHalf() {
			return Approximate
		}
	}
	return Exact
}

// elementDefines returns the macros for products on a type.
func elementDefines(d ir.DType, tf32 bool) map[string]any {
	return map[string]any{"Element": d, "TYPE": strings.ToUpper(d.String()), "TF32": tf32}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
