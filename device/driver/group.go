package driver

import "github.com/volute-ml/volute/internal/ir"

// Connector is a device that can add up tensors with its like in other
// processes. It then has kernels for [ir.SendBucket] and [ir.SumBuckets], each
// with one candidate, which the tuner therefore never runs.
type Connector interface {
	// Connect prepares to sum vectors of Float32 or Float64. All of a group call
	// it together, with the same types, and it fails on all or on none.
	Connect(g Group, buckets []ir.Type) (ir.Exchange, error)
}

// Group is the processes of a job. All make the same calls in the same order.
type Group interface {
	Rank() int
	Size() int
	// Confirm returns an error on every rank if any has a failure.
	Confirm(failure error) error
	// Broadcast fills data with that of rank 0.
	Broadcast(data []byte) error
	// Sum sets dst to the sum of all ranks' src, in host memory.
	Sum(dtype ir.DType, dst, src []byte) error
}
