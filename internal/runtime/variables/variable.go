// Package variables keeps the tensors that outlive a run. A variable's value lives
// wherever it was last written, and is copied to the host or to another device
// only when it is wanted there.
package variables

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Variable is a tensor that programs share. It is safe for concurrent use.
type Variable struct {
	id       uint64
	typ      ir.Type
	constant bool
	borrowed *Mirror // the only place of a value from [Borrow]

	// access is held while the value is used: shared to read, alone to write.
	access  sync.RWMutex
	version atomic.Uint64 // counts writes, from 1
	// revision is what [Revisions] came to at the last [Variable.Revise].
	revision atomic.Uint64

	mu      sync.Mutex // guards the rest, which readers change as they make copies
	host    []byte     // nil if only a device has the value, or if it is all zeros
	owner   *Mirror    // the mirror that is ahead of the host, if any
	lost    error      // why the value could not be fetched from a closed device
	mirrors []*Mirror
	lent    atomic.Bool // whether foreign code may change host at any time
}

// New returns a variable that takes over a.
func New(a ir.Array) *Variable {
	v := Zeros(a.Type)
	v.host = a.Data
	return v
}

// Zeros returns a variable of zeros, which takes no host memory.
func Zeros(t ir.Type) *Variable {
	v := &Variable{id: ir.NewStorageID(), typ: t}
	v.version.Store(1)
	return v
}

// Borrow returns a variable whose value is whatever device memory holds at the
// time. The memory stays the caller's, who may change it between runs.
func Borrow(t ir.Type, device driver.Device, memory driver.Buffer) *Variable {
	v := Zeros(t)
	v.borrowed = &Mirror{Variable: v, Buffer: memory, device: device, users: 1}
	v.owner, v.mirrors = v.borrowed, []*Mirror{v.borrowed}
	return v
}

var errBorrowed = errors.New("a parameter over borrowed memory serves only compiled functions on its own device")

// IsBorrowed reports whether v came from [Borrow].
func (v *Variable) IsBorrowed() bool { return v.borrowed != nil }

// Of returns the variable that n reads, or nil if n is another op or reads a literal.
func Of(n *ir.Node) *Variable {
	v, _ := ir.StorageOf(n).(*Variable)
	return v
}

// Type implements [ir.Storage].
func (v *Variable) Type() ir.Type { return v.typ }

// ID implements [ir.Storage].
func (v *Variable) ID() uint64 { return v.id }

// Version grows whenever the value may have changed.
func (v *Variable) Version() uint64 { return v.version.Load() }

// Value returns a node that reads v.
func (v *Variable) Value() *ir.Value { return ir.Read(v) }

// Load implements [ir.Storage].
func (v *Variable) Load() (ir.Array, error) {
	v.access.RLock()
	defer v.access.RUnlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	data, err := v.fetch()
	if err == nil && (v.lent.Load() || v.IsBorrowed()) {
		data, err = v.copyOf(data)
	}
	return ir.Array{Type: v.typ, Data: data}, err
}

// ReadInto copies the value to dst, which has its size, without allocating.
func (v *Variable) ReadInto(dst []byte) error {
	v.access.RLock()
	defer v.access.RUnlock()
	return v.copyTo(dst)
}

// copyTo is [Variable.ReadInto] for a caller that holds access.
func (v *Variable) copyTo(dst []byte) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.owner != nil {
		return v.owner.Buffer.Read(0, dst)
	}
	clear(dst[copy(dst, v.host):])
	return v.lost
}

// Glance is [Variable.ReadInto] without waiting for a device's queue. The value may
// be as old as the last glance, and at the first it may be zeros.
func (v *Variable) Glance(dst []byte) error {
	v.access.RLock()
	defer v.access.RUnlock()
	v.mu.Lock()
	if v.owner != nil {
		if reader, ok := v.owner.Buffer.(driver.LaggingReader); ok {
			defer v.mu.Unlock()
			return reader.ReadLagging(dst)
		}
	}
	v.mu.Unlock()
	return v.copyTo(dst)
}

// Store replaces the value with a, which it takes over.
func (v *Variable) Store(a ir.Array) error {
	if err := v.accepts(a); err != nil {
		return err
	}
	v.access.Lock()
	defer v.access.Unlock()
	return v.replace(a)
}

func (v *Variable) accepts(a ir.Array) error {
	if !a.Equal(v.typ) {
		return fmt.Errorf("have %v, want %v", a.Type, v.typ)
	}
	return nil
}

// replace is [Variable.Store] for a caller that holds access alone.
func (v *Variable) replace(a ir.Array) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.IsBorrowed() {
		return v.borrowed.Buffer.Write(0, a.Data)
	}
	if v.lent.Load() {
		copy(v.host, a.Data)
	} else {
		v.host = a.Data
	}
	v.owner, v.lost = nil, nil
	v.version.Add(1)
	return nil
}

// Lend returns the value's host memory to code that may change it between runs
// without saying so. From then on every run copies it in, and back if it wrote.
func (v *Variable) Lend() (ir.Array, error) {
	if v.IsBorrowed() {
		return ir.Array{}, errBorrowed
	}
	v.access.Lock()
	defer v.access.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	data, err := v.fetch()
	if err == nil && !v.lent.Load() {
		data, err = v.copyOf(data) // earlier loads must not see the changes
	}
	if err != nil {
		return ir.Array{}, err
	}
	v.host = data
	v.lent.Store(true)
	return ir.Array{Type: v.typ, Data: v.host}, nil
}

// copyOf returns new host memory for the value, which starts with data.
func (v *Variable) copyOf(data []byte) ([]byte, error) {
	a, err := ir.Allocate(v.typ)
	copy(a.Data, data)
	return a.Data, err
}

// fetch brings the value to the host. The caller holds access and mu.
func (v *Variable) fetch() ([]byte, error) {
	if v.lost != nil {
		return nil, v.lost
	}
	if v.host == nil {
		zeros, err := v.copyOf(nil)
		if err != nil {
			return nil, err
		}
		v.host = zeros
	}
	if v.owner != nil {
		if err := v.owner.Buffer.Read(0, v.host); err != nil {
			return nil, err
		}
		v.owner = v.borrowed
	}
	return v.host, nil
}

// Mirror is a variable's memory on one device.
type Mirror struct {
	Variable *Variable
	Buffer   driver.Buffer

	device  driver.Device
	users   int
	version atomic.Uint64 // of the value in Buffer
}

// Mirror returns v's memory on a device. Each call needs a [Mirror.Release].
func (v *Variable) Mirror(device driver.Device) (*Mirror, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	at := slices.IndexFunc(v.mirrors, func(m *Mirror) bool { return m.device == device })
	if at < 0 && v.IsBorrowed() {
		return nil, errBorrowed
	}
	if at < 0 {
		m, err := v.newMirror(device)
		if err != nil {
			return nil, err
		}
		at = len(v.mirrors)
		v.mirrors = append(v.mirrors, m)
	}
	v.mirrors[at].users++
	return v.mirrors[at], nil
}

// newMirror leaves a constant where it is, if the device can read it there.
func (v *Variable) newMirror(device driver.Device) (m *Mirror, err error) {
	m = &Mirror{Variable: v, device: device}
	if sharer, ok := device.(driver.Sharer); ok && v.constant {
		m.Buffer = sharer.Share(v.host)
	}
	if m.Buffer != nil {
		m.version.Store(v.Version())
		return m, nil
	}
	m.Buffer, err = device.Alloc(v.typ.Bytes())
	return m, err
}

// Release gives the memory up. The last user frees it, after saving a value
// that only it holds.
func (m *Mirror) Release() error {
	v := m.Variable
	v.mu.Lock()
	defer v.mu.Unlock()
	if m.users--; m.users > 0 {
		return nil
	}
	var err error
	if v.owner == m {
		if _, err = v.fetch(); err != nil {
			v.owner, v.lost = nil, fmt.Errorf("the value was lost with its device: %w", err)
		}
	}
	v.mirrors = slices.DeleteFunc(v.mirrors, func(other *Mirror) bool { return other == m })
	m.Buffer.Free()
	return err
}

// Refresh brings the mirror up to date. The caller holds a [Claim].
func (m *Mirror) Refresh() error {
	v := m.Variable
	if m == v.borrowed || m.version.Load() == v.Version() {
		return nil
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if m.version.Load() == v.Version() {
		return nil
	}
	data, err := v.fetch()
	if err == nil {
		err = m.Buffer.Write(0, data)
	}
	if err == nil {
		m.version.Store(v.Version())
	}
	return err
}

// Wrote records that a program changed the mirror. The caller holds a [Claim]
// to write.
func (m *Mirror) Wrote() error {
	v := m.Variable
	v.mu.Lock()
	defer v.mu.Unlock()
	m.version.Store(v.version.Add(1))
	if v.lent.Load() {
		return m.Buffer.Read(0, v.host)
	}
	v.owner, v.host, v.lost = m, nil, nil
	return nil
}
