package driver

import "github.com/volute-ml/volute/internal/ir"

// Arranger is a [Device] that has a say in the composed forms which it runs.
type Arranger interface {
	// Arrange returns an op with the same results as a call's, whose composed form suits the
	// device better, or nil.
	Arrange(call Call) ir.Op
}
