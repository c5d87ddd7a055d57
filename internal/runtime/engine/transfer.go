package engine

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
)

// transfer collects the host memory of a lane's next write or read, which then is one copy
// however many inputs, requests or padded rows it has.
type transfer struct {
	parts   driver.Parts
	staging []byte // where they are joined for a buffer that takes no parts
}

// note adds bytes at an offset past those of all so far.
func (t *transfer) note(offset int, data []byte) {
	t.parts = append(t.parts, driver.Part{Offset: offset, Data: data})
}

// notePadded is note for an array that has a larger shape on the device.
func (t *transfer) notePadded(offset int, a ir.Array, room ir.Shape) {
	for at, run := range padding.Runs(a, room) {
		t.note(offset+at, run)
	}
}

// forget lets go of the caller's memory.
func (t *transfer) forget() {
	clear(t.parts)
	t.parts = t.parts[:0]
}

// writeParts replaces the first size bytes of the inputs with what has been noted, and zeros.
func (l *lane) writeParts(size int) error {
	defer l.forget()
	if mover, ok := l.inputs.(driver.PartsMover); ok {
		return mover.WriteParts(size, l.parts)
	}
	if size == 0 {
		return nil
	}
	staged, err := l.stage(size)
	if err != nil {
		return err
	}
	l.parts.Join(staged, 0)
	return l.inputs.Write(0, staged)
}

// readParts waits for the device, and fills what has been noted from a buffer.
func (t *transfer) readParts(b driver.Buffer) error {
	defer t.forget()
	if len(t.parts) == 0 {
		return b.Read(0, nil)
	}
	if mover, ok := b.(driver.PartsMover); ok {
		return mover.ReadParts(t.parts)
	}
	start, end := t.parts.Span()
	if len(t.parts) == 1 {
		return b.Read(start, t.parts[0].Data)
	}
	staged, err := t.stage(end - start)
	if err != nil {
		return err
	}
	err = b.Read(start, staged)
	t.parts.Take(staged, start)
	return err
}

// stage returns host memory that is the caller's until the next call.
func (t *transfer) stage(size int) ([]byte, error) {
	if size > len(t.staging) {
		grown, err := hostmem.Make(size)
		if err != nil {
			return nil, err
		}
		t.staging = grown
	}
	return t.staging[:size], nil
}
