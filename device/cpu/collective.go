package cpu

import (
	"errors"
	"sync"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// exchange is an [ir.Exchange] on the CPU.
type exchange interface {
	ir.Exchange
	send(bucket int, data []byte)
	// collect fills sums, once all buckets have been sent.
	collect(sums, buckets [][]byte) error
}

// Connect implements [driver.Connector].
func (d *device) Connect(g driver.Group, buckets []ir.Type) (ir.Exchange, error) {
	x := &earlyExchange{sent: make(chan sentBucket, len(buckets))}
	late := d.pool.Threads() == 1
	var err error
	if !late {
		err = ir.Try(func() {
			for _, t := range buckets {
				x.sums = append(x.sums, ir.NewArray(t))
			}
		})
	}
	if err := g.Confirm(err); err != nil {
		return nil, err
	}
	if late {
		return &lateExchange{g, buckets}, nil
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

// earlyExchange sums buckets on a goroutine of its own while the kernels go on.
// MPI's own non-blocking calls would make no progress meanwhile.
type earlyExchange struct {
	sums    []ir.Array
	sent    chan sentBucket
	pending sync.WaitGroup
	err     error // the first failure; read only when nothing is pending
}

type sentBucket struct {
	number int
	data   []byte
}

func (x *earlyExchange) send(bucket int, data []byte) {
	x.pending.Add(1)
	x.sent <- sentBucket{bucket, data}
}

func (x *earlyExchange) collect(sums, _ [][]byte) error {
	x.pending.Wait()
	for i, sum := range x.sums {
		copy(sums[i], sum.Data)
	}
	return x.err
}

func (x *earlyExchange) Close() error {
	close(x.sent)
	return nil
}

// lateExchange sums buckets when they are needed. It suits a rank with one core,
// which MPI would take from the kernels only to spin until the others arrive.
type lateExchange struct {
	group driver.Group
	types []ir.Type
}

func (*lateExchange) send(int, []byte) {}

func (x *lateExchange) collect(sums, buckets [][]byte) error {
	for i, t := range x.types {
		if err := x.group.Sum(t.DType, sums[i], buckets[i]); err != nil {
			return err
		}
	}
	return nil
}

func (*lateExchange) Close() error { return nil }

// collective offers a kernel that runs on an exchange.
func collective(of ir.Exchange, run func(x exchange, m *memory)) ([]driver.Candidate, error) {
	x, ok := of.(exchange)
	if !ok {
		return nil, errors.New("the exchange belongs to another device")
	}
	return only("mpi", func() *kernel {
		return &kernel{bind: func(m *memory) (func(), error) { return func() { run(x, m) }, nil }}
	})
}

func sendBucket(op ir.SendBucket) ([]driver.Candidate, error) {
	return collective(op.Exchange, func(x exchange, m *memory) { x.send(op.Bucket, m.in[0]) })
}

func sumBuckets(op ir.SumBuckets) ([]driver.Candidate, error) {
	return collective(op.Exchange, func(x exchange, m *memory) {
		if err := x.collect(m.out, m.in); err != nil {
			panic(err) // which the program returns
		}
	})
}
