package cpu

import (
	"errors"
	"sync"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// exchange sums buckets on a goroutine of its own while the kernels go on. MPI's
// own non-blocking calls would make no progress meanwhile.
type exchange struct {
	sums    []ir.Array
	sent    chan sentBucket
	pending sync.WaitGroup
	err     error // the first failure; read only when nothing is pending
}

type sentBucket struct {
	number int
	data   []byte
}

// Connect implements [driver.Connector].
func (d *device) Connect(g driver.Group, buckets []ir.Type) (ir.Exchange, error) {
	x := &exchange{sent: make(chan sentBucket, len(buckets))}
	for _, t := range buckets {
		x.sums = append(x.sums, ir.NewArray(t))
	}
	go func() {
		for b := range x.sent {
			if sum := x.sums[b.number]; x.err == nil {
				x.err = g.Sum(sum.DType, sum.Data, b.data)
			}
			x.pending.Done()
		}
	}()
	return x, nil
}

func (x *exchange) Close() error {
	close(x.sent)
	return nil
}

// collective offers a kernel that runs on an exchange.
func collective(of ir.Exchange, run func(x *exchange, m *memory)) ([]driver.Candidate, error) {
	x, ok := of.(*exchange)
	if !ok {
		return nil, errors.New("the exchange belongs to another device")
	}
	return only("mpi", func() *kernel {
		return &kernel{bind: func(m *memory) (func(), error) { return func() { run(x, m) }, nil }}
	})
}

func sendBucket(op ir.SendBucket) ([]driver.Candidate, error) {
	return collective(op.Exchange, func(x *exchange, m *memory) {
		x.pending.Add(1)
		x.sent <- sentBucket{op.Bucket, m.in[0]}
	})
}

func sumBuckets(op ir.SumBuckets) ([]driver.Candidate, error) {
	return collective(op.Exchange, func(x *exchange, m *memory) {
		if x.pending.Wait(); x.err != nil {
			panic(x.err) // which the program returns
		}
		for i, sum := range x.sums {
			copy(m.out[i], sum.Data)
		}
	})
}
