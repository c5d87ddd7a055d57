package cuda

import (
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

const downloadBytes = 8 << 20

// downloader copies from the device through pinned memory.
type downloader struct {
	mu     sync.Mutex
	memory []byte // made by the first read
}

// read waits for the queue, and fills the parts.
func (d *downloader) read(b *buffer, parts driver.Parts) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.memory == nil {
		if d.memory, err = cu.AllocPinned(downloadBytes); err != nil {
			return err
		}
	}
	queue := b.device.queue
	for start, end := parts.Span(); start < end; start += downloadBytes {
		staged := d.memory[:min(end-start, downloadBytes)]
		if err := queue.DownloadPinned(staged, b.ptr.Add(start)); err != nil {
			return err
		}
		if err := queue.Sync(); err != nil {
			return err
		}
		copiers.run(transfer{staged: staged, offset: start, reads: true}, parts)
	}
	return nil
}

func (d *downloader) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.memory != nil {
		_ = cu.FreePinned(d.memory)
		d.memory = nil
	}
}
