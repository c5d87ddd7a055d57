package cl

import (
	"runtime"
	"sync"
)

// unreleased keeps the downloads that their owners forget: collecting a pin is a panic.
var unreleased sync.Map

// Download is host memory that a queue fills in the background. It starts as zeros.
type Download struct {
	data  []byte
	event *uintptr // of the read under way, or zero
	pins  runtime.Pinner

	dataAddress, eventAddress uintptr
}

// NewDownload returns one of a positive size, which must be released.
func NewDownload(size int) *Download {
	d := &Download{data: make([]byte, size), event: new(uintptr)}
	d.dataAddress = pinned(&d.pins, &d.data[0])
	d.eventAddress = pinned(&d.pins, d.event)
	unreleased.Store(d, nil)
	return d
}

// Start queues a read of the start of a buffer. [Download.Wait] must come between two.
func (d *Download) Start(q Queue, m Memory) error {
	s := api.read.Call(q.queue, uintptr(m), 0, 0, uintptr(len(d.data)), d.dataAddress, 0, 0, d.eventAddress)
	if err := status(s).check("reading from the device"); err != nil {
		return err
	}
	return q.Flush()
}

// Wait returns the data once the last read is done.
func (d *Download) Wait() ([]byte, error) {
	if *d.event == 0 {
		return d.data, nil
	}
	s := api.waitForEvents.Call(1, d.eventAddress)
	api.releaseEvent.Call(*d.event)
	*d.event = 0
	return d.data, status(s).check("waiting for a read")
}

// Release waits for the last read, and gives the memory back.
func (d *Download) Release() {
	_, _ = d.Wait() // nobody wants the data
	d.pins.Unpin()
	unreleased.Delete(d)
}
