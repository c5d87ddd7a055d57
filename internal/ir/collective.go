package ir

import (
	"errors"
	"fmt"
)

// Exchange is a device's connection to its like in other processes, for summing a
// fixed list of vectors, the buckets. It is a pointer, so it prints as itself.
type Exchange interface {
	// Close frees it, after the programs that use it.
	Close() error
}

// SendBucket starts summing its first operand over all processes, and yields a
// receipt that holds nothing. Its second operand is the receipt of the bucket
// before, if there is one, so that all processes send in the same order however
// their graphs differ. Other kernels may run meanwhile.
type SendBucket struct {
	Exchange Exchange
	Bucket   int
}

// Name implements [Op].
func (SendBucket) Name() string { return "SendBucket" }

// Infer implements [Op].
func (op SendBucket) Infer(in []Type) ([]Type, error) {
	if err := arity(in, 1, 2); err != nil {
		return nil, err
	}
	if in[1].Present() != (op.Bucket > 0) {
		return nil, errors.New("each bucket but the first must follow a receipt")
	}
	return one(Int32, 1), expectFloat("the bucket", in[0], 1)
}

// SumBuckets waits for all buckets and yields their sums. Its operands are the
// buckets and then their receipts, which keeps their memory from being reused.
type SumBuckets struct{ Exchange Exchange }

// Name implements [Op].
func (SumBuckets) Name() string { return "SumBuckets" }

// Infer implements [Op].
func (SumBuckets) Infer(in []Type) ([]Type, error) {
	if len(in) == 0 || len(in)%2 != 0 {
		return nil, fmt.Errorf("%d operands are not buckets and their receipts", len(in))
	}
	return in[: len(in)/2 : len(in)/2], nil
}

// AllReduce returns the sums of all of an exchange's buckets over all processes. A
// graph holds it at most once, and all processes must run such a graph together.
func AllReduce(x Exchange, buckets []*Value) []*Value {
	operands := append([]*Value{}, buckets...)
	var receipt *Value
	for i, bucket := range buckets {
		receipt = Apply(SendBucket{x, i}, bucket, receipt)[0]
		operands = append(operands, receipt)
	}
	return Apply(SumBuckets{x}, operands...)
}

// Narrowing implements [Narrower].
func (SendBucket) Narrowing([]Type, int) Narrowing { return StaysWide }

// Narrowing implements [Narrower].
func (SumBuckets) Narrowing([]Type, int) Narrowing { return StaysWide }

func (SendBucket) kernel() {}
func (SumBuckets) kernel() {}
