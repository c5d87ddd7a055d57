package compose

import "github.com/volute-ml/volute/internal/ir"

func check(ok bool, format string, args ...any) {
	if !ok {
		ir.Failf(format, args...)
	}
}

// CheckTable bounds what is tabulated on the host.
func CheckTable(what string, extents ...int) {
	shape := ir.Shape(extents)
	check(shape.Check() == nil && shape.Size() <= 1<<26, "%s %v is negative or past the limit of 2^26 elements", what, shape)
}
