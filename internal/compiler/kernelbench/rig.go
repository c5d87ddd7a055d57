package kernelbench

import (
	"errors"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// ErrWrong is wrapped by errors that blame a candidate: for a wrong result, or
// for a write outside its memory.
var ErrWrong = errors.New("faulty")

// Rig holds a task's operands and results on a device.
type Rig struct {
	// Sampled limits Poison, Operands and Results to a sample of any large
	// tensor: stretches from its start to its end, joined into a vector.
	Sampled bool

	device  driver.Device
	task    driver.Task
	arenas  []*arena // the results', then the operands'
	in, out []driver.Region
	shared  *arena // scratch memory for all programs, or nil
}

// NewRig allocates a task's memory. InPlace maps results to the operands whose
// memory they take over.
func NewRig(device driver.Device, task driver.Task, inPlace map[int]int) (*Rig, error) {
	r := &Rig{device: device, task: task}
	if err := r.allocate(); err != nil {
		r.Close()
		return nil, err
	}
	for result, operand := range inPlace {
		r.in[operand] = r.out[result]
	}
	return r, nil
}

func (r *Rig) allocate() error {
	var err error
	if r.out, err = r.add(fence, guardBytes, sizes(Results(r.task))...); err != nil {
		return err
	}
	common := sizes(Operands(r.task))
	stable := map[int]driver.Region{}
	for i, size := range common {
		if slices.ContainsFunc(r.task, func(c driver.Call) bool { return i < len(c.In) && c.IsStable(i) }) && size > 0 {
			own, err := r.add(poison, 0, size)
			if err != nil {
				return err
			}
			stable[i], common[i] = own[0], 0
		}
	}
	if r.in, err = r.add(poison, guardBytes, common...); err != nil {
		return err
	}
	for i, region := range stable {
		r.in[i] = region
	}
	return nil
}

func (r *Rig) add(guard byte, first int, sizes ...int) ([]driver.Region, error) {
	a, err := newArena(r.device, guard, first, sizes...)
	if err != nil {
		return nil, err
	}
	r.arenas = append(r.arenas, a)
	return slices.Clone(a.regions), nil
}

func sizes(types []ir.Type) []int {
	out := make([]int, len(types))
	for i, t := range types {
		out[i] = t.Bytes()
	}
	return out
}

// Close frees the rig, after the programs linked on it.
func (r *Rig) Close() {
	for _, a := range r.arenas {
		a.buffer.Free()
	}
	if r.shared != nil {
		r.shared.buffer.Free()
	}
}

// Load sets the operands to arrays like those that [Data] or [Periods] returns, and
// restores the guard zones.
func (r *Rig) Load(operands []ir.Array) error {
	for i, a := range operands {
		if err := tile(r.in[i], a.Data); err != nil {
			return err
		}
	}
	for _, a := range r.arenas {
		if err := a.raiseGuards(); err != nil {
			return err
		}
	}
	return nil
}

// Poison fills the results with NaN, so that an element left unwritten shows.
// It comes before Load if a result takes over an operand.
func (r *Rig) Poison() error {
	var regions []driver.Region
	for i, t := range Results(r.task) {
		_, parts := r.parts(t, r.out[i])
		regions = append(regions, parts...)
	}
	return fill(poison, regions...)
}

// Operands reads the operands back.
func (r *Rig) Operands() ([]ir.Array, error) { return r.read(Operands(r.task), r.in) }

// Results reads the results back.
func (r *Rig) Results() ([]ir.Array, error) { return r.read(Results(r.task), r.out) }

func (r *Rig) read(types []ir.Type, regions []driver.Region) ([]ir.Array, error) {
	arrays := make([]ir.Array, len(types))
	for i, region := range regions {
		t, parts := r.parts(types[i], region)
		arrays[i] = ir.NewArray(t)
		for k, part := range parts {
			if err := part.Buffer.Read(part.Offset, arrays[i].Data[k*part.Size:][:part.Size]); err != nil {
				return nil, err
			}
		}
	}
	return arrays, nil
}

// parts returns the equal parts of a tensor that are looked at, and the type
// that they make together.
func (r *Rig) parts(t ir.Type, whole driver.Region) (ir.Type, []driver.Region) {
	const stretches, length = 16, 8 << 10
	n, size := t.Shape.Size(), t.DType.Size()
	if whole.Size == 0 {
		return t, nil
	}
	if !r.Sampled || n <= stretches*length {
		return t, []driver.Region{whole}
	}
	parts := make([]driver.Region, stretches)
	for k := range parts {
		start := (n - length) * k / (stretches - 1)
		parts[k] = driver.Region{Buffer: whole.Buffer, Offset: whole.Offset + start*size, Size: length * size}
	}
	return ir.TypeOf(t.DType, stretches*length), parts
}
