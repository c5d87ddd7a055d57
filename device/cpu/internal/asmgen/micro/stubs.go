package main

import (
	"bytes"
	"fmt"
	"go/format"
)

// stubs returns the Go file that declares the kernels of one architecture and
// picks among its levels, which come slowest first. The calls are direct so that
// their arguments stay on the stack.
func stubs(constraint string, levels ...string) ([]byte, error) {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s\n\n//go:build %s\n\npackage micro\n\n", generatedBy, constraint)
	b.WriteString(importISA)
	for _, k := range kernels {
		fmt.Fprintf(&b, "\nfunc %s(level isa.Level, p *%s) {\nswitch level {\n", k.name, k.argType)
		for _, level := range levels {
			fmt.Fprintf(&b, "case isa.%s:\n%s%[1]s(p)\n", level, k.name)
		}
		b.WriteString("default:\npanic(\"no assembly for \" + level.String())\n}\n}\n")
		for _, level := range levels {
			fmt.Fprintf(&b, "\n//go:noescape\nfunc %s%s(p *%s)\n", k.name, level, k.argType)
		}
	}
	return format.Source(b.Bytes())
}
