package cuda

import (
	"errors"
	"unsafe"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/nccl"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// exchange sums buckets with NCCL.
//
// NCCL wants all ranks to capture a collective together, and to launch graphs that
// derive from that same capture. But ranks link programs at different times, as
// their batches' shapes differ. So each bucket's all-reduce is captured once, over
// memory of its own, and every program embeds that graph.
type exchange struct {
	device       *Device
	communicator nccl.Communicator
	buckets      []bucket
}

type bucket struct {
	*buffer
	sum cu.Graph
}

// Connect implements [driver.Connector].
func (d *Device) Connect(g driver.Group, buckets []ir.Type) (ir.Exchange, error) {
	x := &exchange{device: d}
	var id nccl.ID
	stages := []func() error{
		func() (err error) {
			if err = errors.Join(nccl.Load(d.cuda/1000), x.allocate(buckets)); err == nil && g.Rank() == 0 {
				id, err = nccl.NewID()
			}
			return err
		},
		func() (err error) {
			if err = g.Broadcast(unsafe.Slice((*byte)(unsafe.Pointer(&id)), unsafe.Sizeof(id))); err == nil {
				x.communicator, err = nccl.Join(id, g.Rank(), g.Size())
			}
			return err
		},
		func() error { return x.capture(buckets) },
	}
	for _, stage := range stages {
		if err := g.Confirm(d.do(stage)); err != nil {
			return nil, errors.Join(err, x.Close())
		}
	}
	return x, nil
}

func (x *exchange) allocate(buckets []ir.Type) error {
	for _, t := range buckets {
		memory, err := x.device.alloc(t.Bytes())
		if err != nil {
			return err
		}
		x.buckets = append(x.buckets, bucket{buffer: memory})
	}
	return nil
}

func (x *exchange) capture(buckets []ir.Type) error {
	return x.device.capturing(func(s cu.Stream) (err error) {
		for i, t := range buckets {
			b := &x.buckets[i]
			if b.sum, err = s.CaptureGraph(func() error { return x.communicator.Sum(s, b.ptr, t) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func (x *exchange) Close() error {
	return x.device.do(func() error {
		err := x.device.queue.Sync()
		for _, b := range x.buckets {
			if b.sum != 0 {
				err = errors.Join(err, b.sum.Destroy())
			}
		}
		if x.communicator != 0 {
			err = errors.Join(err, x.communicator.Close())
		}
		for _, b := range x.buckets {
			b.Free()
		}
		return err
	})
}

// collective offers a kernel that runs on an exchange.
func (d *Device) collective(of ir.Exchange, record func(s *stream, m operands, buckets []bucket) error) ([]driver.Candidate, error) {
	x, ok := of.(*exchange)
	if !ok || x.device != d {
		return nil, errors.New("the exchange belongs to another device")
	}
	k := &kernel{record: func(s *stream, m operands) error { return record(s, m, x.buckets) }}
	return []driver.Candidate{trusted(d.single("nccl", 0, func(*builder) *kernel { return k }))}, nil
}

func (d *Device) sendBucket(op ir.SendBucket) ([]driver.Candidate, error) {
	return d.collective(op.Exchange, func(s *stream, m operands, buckets []bucket) error {
		b := buckets[op.Bucket]
		if err := s.copy(b.ptr, m.in[0], b.size); err != nil {
			return err
		}
		return s.handle.Embed(b.sum)
	})
}

func (d *Device) sumBuckets(op ir.SumBuckets) ([]driver.Candidate, error) {
	return d.collective(op.Exchange, func(s *stream, m operands, buckets []bucket) error {
		copies := make([]func() error, len(buckets))
		for i, b := range buckets {
			copies[i] = func() error { return s.copy(m.out[i], b.ptr, b.size) }
		}
		return s.parallel(copies...)
	})
}
