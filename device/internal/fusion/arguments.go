package fusion

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
)

// arguments builds a C struct's declaration and its value side by side.
type arguments struct {
	fields   []string
	data     []byte
	pointers []pointer
	slots    []int // the distinct ones of the pointers
	declared map[string]bool
}

// pointer is a place in the data that awaits an address.
type pointer struct{ at, slot, offset int }

// add returns an expression for a field, which it appends if the name is new.
func (a *arguments) add(cType, name string, alignment int, value []byte) string {
	if a.declared == nil {
		a.declared = map[string]bool{}
	}
	if !a.declared[name] {
		a.declared[name] = true
		a.align(alignment)
		a.fields = append(a.fields, fmt.Sprintf("%s %s;", cType, name))
		a.data = append(a.data, value...)
	}
	return "a." + name
}

// pointer adds the address of an array's element.
func (a *arguments) pointer(cType, name string, to array, element int) string {
	if !a.declared[name] {
		a.pointers = append(a.pointers, pointer{intmath.RoundUp(len(a.data), 8), to.slot, to.offset + element*to.dtype.Size()})
	}
	if !slices.Contains(a.slots, to.slot) {
		a.slots = append(a.slots, to.slot)
	}
	return a.add(cType, name, 8, make([]byte, 8))
}

func (a *arguments) align(alignment int) {
	a.data = append(a.data, make([]byte, intmath.RoundUp(len(a.data), alignment)-len(a.data))...)
}

// value returns the struct's bytes, given the address of each slot.
func (a *arguments) value(addresses []uint64) []byte {
	data := slices.Clone(a.data)
	for _, p := range a.pointers {
		binary.LittleEndian.PutUint64(data[p.at:], addresses[p.slot]+uint64(p.offset))
	}
	return data
}

// embed appends the value of another struct.
func (a *arguments) embed(b arguments) {
	a.align(8)
	for _, p := range b.pointers {
		p.at += len(a.data)
		a.pointers = append(a.pointers, p)
	}
	a.data = append(a.data, b.data...)
}
