// Package csource holds what all writers of CUDA C and OpenCL C need: lines and blocks, the
// names of types, and the bytes of a kernel's numbers.
package csource

import (
	"fmt"
	"strings"
)

// Writer is C being written. The zero value is empty.
type Writer struct {
	// Depth is the number of blocks that the next line lies in.
	Depth int
	text  strings.Builder
}

// Line writes a line.
func (w *Writer) Line(format string, args ...any) {
	w.text.WriteString(strings.Repeat("  ", w.Depth))
	fmt.Fprintf(&w.text, format+"\n", args...)
}

// Block writes what body does between braces, after a head.
func (w *Writer) Block(head string, body func()) { w.enclose(head, "}", body) }

// Struct declares a struct of the fields that body writes.
func (w *Writer) Struct(name string, body func()) { w.enclose("struct "+name, "};", body) }

func (w *Writer) enclose(head, tail string, body func()) {
	w.Line("%s {", head)
	w.Depth++
	body()
	w.Depth--
	w.Line("%s", tail)
}

// Text returns what has been written.
func (w *Writer) Text() string { return w.text.String() }
