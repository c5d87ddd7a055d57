// Package isa finds which vector instructions the kernels may use.
package isa

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"
)

// Level is a set of instructions that kernels are written for.
type Level uint8

// The levels. Of two that one machine has, the larger is the faster.
const (
	Generic Level = iota // plain Go
	NEON
	AVX2   // with FMA and F16C
	AVX512 // F, BW, DQ and VL
)

// Variable names the environment variable that caps the level.
const Variable = "VOLUTE_CPU_ISA"

var names = []string{Generic: "generic", NEON: "neon", AVX2: "avx2", AVX512: "avx512"}

func (l Level) String() string { return names[l] }

// MultipliesBytes reports whether the machine runs this level's products of
// bytes, which on AVX-512 and NEON need an extension.
func (l Level) MultipliesBytes() bool {
	return l == AVX2 || l == AVX512 && cpu.X86.HasAVX512VNNI || l == NEON && cpu.ARM64.HasASIMDDP
}

// PermutesBytes reports whether the machine runs this level's lookups in tables of bytes.
func (l Level) PermutesBytes() bool { return l != AVX512 || cpu.X86.HasAVX512VBMI }

// MultipliesBFloats reports whether the machine has products of bfloat16 at this level.
func (l Level) MultipliesBFloats() bool { return l == AVX512 && cpu.X86.HasAVX512BF16 }

// Or returns l if it has an ability, or else the fastest supported level below it that
// has, or Generic.
func (l Level) Or(able func(Level) bool) Level {
	for _, level := range slices.Backward(Supported()) {
		if level <= l && able(level) {
			return level
		}
	}
	return Generic
}

// Supported lists the levels that this machine runs, slowest first.
func Supported() []Level {
	levels := []Level{Generic}
	x := &cpu.X86
	switch {
	case runtime.GOARCH == "arm64":
		levels = append(levels, NEON)
	case runtime.GOARCH == "amd64" && x.HasAVX2 && x.HasFMA && x.HasBMI2: // each of which came after F16C
		levels = append(levels, AVX2)
		if x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL {
			levels = append(levels, AVX512)
		}
	}
	return levels
}

// Select returns the fastest supported level that [Variable] allows.
func Select() (Level, error) {
	levels := Supported()
	if name := strings.ToLower(strings.TrimSpace(os.Getenv(Variable))); name != "" {
		limit := slices.Index(names, name)
		if limit < 0 {
			return 0, fmt.Errorf("%s is %q, want one of %s", Variable, name, strings.Join(names, ", "))
		}
		levels = slices.DeleteFunc(levels, func(l Level) bool { return l > Level(limit) })
	}
	return slices.Max(levels), nil
}
