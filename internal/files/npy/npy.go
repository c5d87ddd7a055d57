// Package npy reads and writes NumPy's .npy files.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

const (
	magic     = "\x93NUMPY"
	maxHeader = 10_000 // NumPy's own limit
)

var codes = [...]string{
	ir.Bool: "b1", ir.Int8: "i1", ir.Int16: "i2", ir.Int32: "i4", ir.Int64: "i8",
	ir.Uint8: "u1", ir.Uint16: "u2", ir.Uint32: "u4", ir.Uint64: "u8",
	ir.Float16: "f2", ir.Float32: "f4", ir.Float64: "f8",
}

// The header is a Python dictionary with these three keys, in any order.
var (
	descrKey = regexp.MustCompile(`['"]descr['"]\s*:\s*['"]([<>|=]?)([^'"]+)['"]`)
	orderKey = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeKey = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

type header struct {
	ir.Type
	bigEndian, fortran bool
}

// Is reports whether data starts like an .npy file.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(magic)) }

// Decode returns the array in a file, row-major and little-endian however it
// was stored.
func Decode(data []byte) (ir.Array, error) {
	text, body, err := split(data)
	if err != nil {
		return ir.Array{}, err
	}
	h, err := parseHeader(text)
	if err != nil {
		return ir.Array{}, err
	}
	if len(body) != h.Bytes() {
		return ir.Array{}, fmt.Errorf("the header says %v, which is %d bytes, but %d follow: the file is truncated or damaged",
			h.Type, h.Bytes(), len(body))
	}
	a, err := ir.Allocate(h.Type)
	if err != nil {
		return ir.Array{}, err
	}
	if h.fortran {
		fromColumnMajor(a, body)
	} else {
		copy(a.Data, body)
	}
	if h.bigEndian {
		for element := range slices.Chunk(a.Data, a.DType.Size()) {
			slices.Reverse(element)
		}
	}
	if a.DType == ir.Bool {
		for i, b := range a.Data {
			a.Data[i] = min(b, 1)
		}
	}
	return a, nil
}

func split(data []byte) (text string, body []byte, err error) {
	if !Is(data) {
		return "", nil, errors.New("not an .npy file")
	}
	rest, truncated := data[len(magic):], errors.New("the .npy header is truncated")
	if len(rest) < 6 {
		return "", nil, truncated
	}
	var size int
	switch rest[0] {
	case 1:
		size, rest = int(binary.LittleEndian.Uint16(rest[2:])), rest[4:]
	case 2, 3:
		size, rest = int(binary.LittleEndian.Uint32(rest[2:])), rest[6:]
	default:
		return "", nil, fmt.Errorf(".npy version %d is not supported", rest[0])
	}
	if size > maxHeader {
		return "", nil, fmt.Errorf("the .npy header's %d bytes are past the limit of %d", size, maxHeader)
	}
	if size > len(rest) {
		return "", nil, truncated
	}
	return string(rest[:size]), rest[size:], nil
}

func parseHeader(text string) (header, error) {
	descr, order, shape := descrKey.FindStringSubmatch(text), orderKey.FindStringSubmatch(text), shapeKey.FindStringSubmatch(text)
	if descr == nil || order == nil || shape == nil {
		return header{}, fmt.Errorf("the .npy header %q does not describe a plain array", strings.TrimSpace(text))
	}
	d := slices.Index(codes[:], descr[2])
	if d < 0 {
		return header{}, fmt.Errorf("NumPy's element type %q is not supported; save booleans, integers or floats", descr[1]+descr[2])
	}
	h := header{Type: ir.TypeOf(ir.DType(d)), bigEndian: descr[1] == ">", fortran: order[1] == "True"}
	for _, field := range strings.Fields(strings.ReplaceAll(shape[1], ",", " ")) {
		extent, err := strconv.Atoi(strings.TrimSuffix(field, "L")) // Python 2 wrote 3L
		if err != nil {
			return header{}, fmt.Errorf("the .npy shape (%s) is not a list of integers", shape[1])
		}
		h.Shape = append(h.Shape, extent)
	}
	return h, h.Shape.Check()
}

func fromColumnMajor(a ir.Array, body []byte) {
	size, strides := a.DType.Size(), a.Shape.Strides()
	for i := range a.Shape.Size() {
		at, rest := 0, i
		for axis, extent := range a.Shape {
			at += rest % extent * strides[axis]
			rest /= extent
		}
		copy(a.Data[at*size:][:size], body[i*size:])
	}
}

// Encode returns a as a file. NumPy has no bfloat16, so that is widened to
// float32.
func Encode(a ir.Array) []byte {
	if a.DType == ir.BFloat16 {
		a = ir.ArrayOf(ir.TypeOf(ir.Float32, a.Shape...), a.Floats()...)
	}
	var shape strings.Builder
	for _, extent := range a.Shape {
		fmt.Fprintf(&shape, "%d,", extent)
	}
	text := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s)}", codes[a.DType], shape.String())
	const prefix, alignment = len(magic) + 4, 64
	text += strings.Repeat(" ", alignment-1-(prefix+len(text))%alignment) + "\n"
	out := binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text)))
	return append(append(out, text...), a.Data...)
}
