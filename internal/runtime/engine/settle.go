package engine

import (
	"errors"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
)

// settles reports whether a value comes of literals alone, on a device that can shelve it.
func (d *derived) settles() bool {
	_, shelves := d.mirror.Buffer.(driver.Shelver)
	return shelves && len(d.sources) == 0
}

// settle computes those of some values that will never change again, and shelves their
// literals. It takes a few at a time, so that a model's weights are not in memory twice.
func (e *Engine) settle(values []*derived) error {
	const batchBytes = 4 << 20
	var batch []*derived
	bytes := 0
	for _, d := range values {
		if !d.settles() || !d.stale() {
			continue
		}
		batch = append(batch, d)
		bytes += d.value.Bytes()
		if bytes < batchBytes {
			continue
		}
		if err := e.settleBatch(batch); err != nil {
			return err
		}
		batch = nil
		bytes = 0
	}
	return e.settleBatch(batch)
}

// settleBatch has the literals go before the values' own memory is touched.
func (e *Engine) settleBatch(values []*derived) (err error) {
	if len(values) == 0 {
		return nil
	}
	var g ir.Graph
	for _, d := range values {
		g.Outputs = append(g.Outputs, d.value)
	}
	code, err := e.build(g, tuner.Thorough)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, code.free()) }()
	var l lane
	defer l.free()
	if err := code.runIn(&l, e.device); err != nil {
		return err
	}
	for _, literal := range code.read {
		literal.Buffer.(driver.Shelver).Shelve()
	}
	for i, d := range values {
		if err := copyRegion(d.mirror.Buffer, code.in(&l).region(code.schedule.Outputs[i])); err != nil {
			return err
		}
		d.mirror.Buffer.(driver.Shelver).Seal()
	}
	markCurrent(values)
	return nil
}

func copyRegion(dst driver.Buffer, src driver.Region) error {
	const chunkBytes = 64 << 10
	chunk := make([]byte, min(src.Size, chunkBytes))
	for done := 0; done < src.Size; done += len(chunk) {
		chunk = chunk[:min(len(chunk), src.Size-done)]
		if err := src.Buffer.Read(src.Offset+done, chunk); err != nil {
			return err
		}
		if err := dst.Write(done, chunk); err != nil {
			return err
		}
	}
	return nil
}
