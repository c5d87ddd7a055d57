package rnn

import (
	"fmt"
	"strings"

	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// code is C being written.
type code struct {
	strings.Builder
	depth int
}

func (c *code) line(format string, args ...any) {
	c.WriteString(strings.Repeat("  ", c.depth))
	fmt.Fprintf(c, format+"\n", args...)
}

// block writes what body does between braces, after a head.
func (c *code) block(head string, body func()) { c.enclose(head, "}", body) }

func (c *code) structure(name string, body func()) { c.enclose("struct "+name, "};", body) }

func (c *code) enclose(head, tail string, body func()) {
	c.line("%s {", head)
	c.depth++
	body()
	c.depth--
	c.line("%s", tail)
}

// registerType returns the C type of an instruction's result.
func registerType(instr ir.Instr) string { return fusion.CType(instr.DType.Compute()) }

// expression returns the C for an instruction that is no load, given that for a register.
func expression(instr ir.Instr, register func(int) string) string {
	switch instr.Fn {
	case ir.Const:
		return fmt.Sprintf("from_bits<%s>(%#xull)", fusion.CType(instr.DType), instr.Bits)
	case ir.Cast:
		return fmt.Sprintf("Cast<%s>(%s)", fusion.CType(instr.DType), register(instr.Args[0]))
	}
	var args []string
	for _, arg := range argsOf(instr) {
		args = append(args, register(arg))
	}
	return fmt.Sprintf("%v(%s)", instr.Fn, strings.Join(args, ", "))
}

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

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
