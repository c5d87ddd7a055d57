package cuda

import (
	"errors"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
)

// laggingCopy is pinned memory that a buffer has been copied to, once done has passed.
type laggingCopy struct {
	memory []byte
	done   cu.Event
}

// ReadLagging implements [driver.LaggingReader].
func (b *buffer) ReadLagging(dst []byte) error {
	src, err := b.at(0, len(dst))
	if err != nil || len(dst) == 0 {
		return err
	}
	return b.device.do(func() (err error) {
		if b.lagging == nil {
			b.lagging, err = newLaggingCopy(b.size)
		} else {
			err = b.lagging.done.Sync()
		}
		if err != nil {
			return err
		}
		copy(dst, b.lagging.memory)
		if err := b.device.queue.DownloadPinned(b.lagging.memory, src); err != nil {
			return err
		}
		return b.device.queue.Record(b.lagging.done)
	})
}

func newLaggingCopy(size int) (*laggingCopy, error) {
	memory, err := cu.AllocPinned(size)
	if err != nil {
		return nil, err
	}
	done, err := cu.NewEvent()
	if err != nil {
		return nil, errors.Join(err, cu.FreePinned(memory))
	}
	clear(memory)
	return &laggingCopy{memory: memory, done: done}, nil
}

func (c *laggingCopy) free() error {
	return errors.Join(c.done.Destroy(), cu.FreePinned(c.memory))
}
