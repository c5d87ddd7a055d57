package cu

// Stream is a queue of work.
type Stream uintptr

// NewStream returns a stream that does not wait for the default one.
func NewStream() (Stream, error) {
	const nonBlocking = 1
	var s Stream
	err := cuStreamCreate(&s, nonBlocking).err("cuStreamCreate")
	return s, err
}

// Destroy frees the stream.
func (s Stream) Destroy() error { return cuStreamDestroy(s).err("cuStreamDestroy") }

// Sync waits for the stream to empty.
func (s Stream) Sync() error {
	return quick(cuStreamSynchronize, uintptr(s)).err("cuStreamSynchronize")
}

// Record makes e stand for the work queued so far.
func (s Stream) Record(e Event) error {
	return quick(cuEventRecord, uintptr(e), uintptr(s)).err("cuEventRecord")
}

// Wait holds later work back until e has happened.
func (s Stream) Wait(e Event) error {
	return quick(cuStreamWaitEvent, uintptr(s), uintptr(e), 0).err("cuStreamWaitEvent")
}

// Event is a point in a stream.
type Event uintptr

// NewEvent returns an event that keeps no time.
func NewEvent() (Event, error) {
	const disableTiming = 2
	var e Event
	err := cuEventCreate(&e, disableTiming).err("cuEventCreate")
	return e, err
}

// Destroy frees the event.
func (e Event) Destroy() error { return cuEventDestroy(e).err("cuEventDestroy") }

// Sync waits for the event.
func (e Event) Sync() error { return quick(cuEventSynchronize, uintptr(e)).err("cuEventSynchronize") }
