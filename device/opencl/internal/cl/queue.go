package cl

import (
	"cmp"
	"runtime"
	"unsafe"

	"github.com/volute-ml/volute/device/internal/dynlib"
)

// Queue is a context on one device, with a queue that runs its commands in order.
type Queue struct{ device, context, queue uintptr }

// Open makes a context and its queue.
func (d Device) Open() (Queue, error) {
	defer dynlib.KeepSignals()()
	const contextPlatform = 0x1084
	q := Queue{device: d.id}
	properties := []uintptr{contextPlatform, d.platform, 0}
	var s status
	q.context = api.createContext(&properties[0], 1, &d.id, 0, 0, &s)
	if s != 0 {
		return Queue{}, s.check("making a context")
	}
	q.queue = api.createQueue(q.context, d.id, 0, &s)
	if s != 0 {
		api.releaseContext.Call(q.context)
		return Queue{}, s.check("making a queue")
	}
	return q, nil
}

// Close waits for the queue and releases it.
func (q Queue) Close() error {
	return cmp.Or(
		q.Finish(),
		status(api.releaseQueue.Call(q.queue)).check("releasing a queue"),
		status(api.releaseContext.Call(q.context)).check("releasing a context"))
}

// Flush has the device start on what is queued.
func (q Queue) Flush() error { return status(api.flush.Call(q.queue)).check("starting the queue") }

// Finish waits for the queue to empty.
func (q Queue) Finish() error {
	return status(api.finish.Call(q.queue)).check("waiting for the queue")
}

// Memory is a buffer. Zero is a null pointer to a kernel.
type Memory uintptr

// Alloc returns a buffer of a positive size.
func (q Queue) Alloc(size int) (Memory, error) {
	const readWrite = 1
	var s status
	m := api.createBuffer(q.context, readWrite, uintptr(size), nil, &s)
	if s != 0 {
		return 0, s.check("allocating")
	}
	// Drivers allocate at the first use, which is too late to hear of a failure.
	var pins runtime.Pinner
	defer pins.Unpin()
	s = status(api.fill.Call(q.queue, uintptr(m), pinned(&pins, new(byte)), 1, 0, 1, 0, 0, 0))
	if s != 0 {
		m.Release()
		return 0, s.check("allocating")
	}
	return m, nil
}

// Constant returns a buffer that kernels only read.
func (q Queue) Constant(data []byte) (Memory, error) {
	const readOnly, copyHost = 1 << 2, 1 << 5
	var s status
	m := api.createBuffer(q.context, readOnly|copyHost, uintptr(len(data)), unsafe.Pointer(&data[0]), &s)
	return m, s.check("allocating")
}

// Release frees the buffer once the work queued on it is done.
func (m Memory) Release() { api.releaseMemory.Call(uintptr(m)) }

const blocking = 1

// Write returns once src, which is not empty, may be reused.
func (q Queue) Write(m Memory, offset int, src []byte) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	s := api.write.Call(q.queue, uintptr(m), blocking, uintptr(offset), uintptr(len(src)), pinned(&pins, &src[0]), 0, 0, 0)
	return status(s).check("writing to the device")
}

// Read waits for the queue and fills dst, which is not empty.
func (q Queue) Read(m Memory, offset int, dst []byte) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	s := api.read.Call(q.queue, uintptr(m), blocking, uintptr(offset), uintptr(len(dst)), pinned(&pins, &dst[0]), 0, 0, 0)
	return status(s).check("reading from the device")
}

// Copy queues a copy of a positive size.
func (q Queue) Copy(dst Memory, to int, src Memory, from, size int) error {
	s := api.copy.Call(q.queue, uintptr(src), uintptr(dst), uintptr(from), uintptr(to), uintptr(size), 0, 0, 0)
	return status(s).check("copying on the device")
}

// Range is work-items along two dimensions.
type Range struct{ First, Count, Group [2]uintptr }

// Launch queues a kernel.
func (q Queue) Launch(k Kernel, r *Range) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	first := pinned(&pins, r)
	count := first + unsafe.Offsetof(r.Count)
	group := first + unsafe.Offsetof(r.Group)
	return status(api.launch.Call(q.queue, uintptr(k), uintptr(len(r.First)), first, count, group, 0, 0, 0)).check("starting a kernel")
}
