package fusion

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

var cTypes = map[ir.DType]string{
	ir.Bool: "bool", ir.Int8: "i8", ir.Int16: "i16", ir.Int32: "i32", ir.Int64: "i64",
	ir.Uint8: "u8", ir.Uint16: "u16", ir.Uint32: "u32", ir.Uint64: "u64",
	ir.Float16: "f16", ir.BFloat16: "bf16", ir.Float32: "float", ir.Float64: "double",
}

// CType returns the prelude's name for an element type.
func CType(d ir.DType) string { return cTypes[d] }

// IndexType returns the narrowest type that kernels can count to n in. It
// leaves room for a loop's last stride past the end.
func IndexType(n int) ir.DType {
	if n < 1<<30 {
		return ir.Int32
	}
	return ir.Int64
}

// Number returns n as the bytes of an integer type.
func Number(d ir.DType, n int) []byte {
	return binary.LittleEndian.AppendUint64(nil, uint64(n))[:d.Size()]
}

// Divisor returns the bytes of the index header's Divisor for a positive n.
func Divisor(index ir.DType, n int) []byte {
	shift := bits.Len(uint(n - 1))
	magic := (uint64(1)<<shift-uint64(n))<<32/uint64(n) + 1
	data := binary.LittleEndian.AppendUint32(Number(index, n), uint32(magic))
	return binary.LittleEndian.AppendUint32(data, uint32(shift))
}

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
		a.pointers = append(a.pointers, pointer{roundUp(len(a.data), 8), to.slot, to.offset + element*to.dtype.Size()})
	}
	if !slices.Contains(a.slots, to.slot) {
		a.slots = append(a.slots, to.slot)
	}
	return a.add(cType, name, 8, make([]byte, 8))
}

func (a *arguments) align(alignment int) {
	a.data = append(a.data, make([]byte, roundUp(len(a.data), alignment)-len(a.data))...)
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
