package data

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/internal/ir"
)

var idxTypes = map[byte]ir.DType{0x08: ir.Uint8, 0x09: ir.Int8, 0x0b: ir.Int16, 0x0c: ir.Int32, 0x0d: ir.Float32, 0x0e: ir.Float64}

const maxIDXBytes = 1 << 36

// ReadIDX reads a tensor of up to 64 GiB from a file in MNIST's format, gzipped
// or not.
func ReadIDX(path string) (*tensor.Dense, error) { return readFile(path, decodeIDX) }

func decodeIDX(r io.Reader) (*tensor.Dense, error) {
	t, err := decodeIDXHeader(r)
	if err != nil {
		return nil, err
	}
	// Memory grows with what the file holds, not with what its header claims.
	elements, err := hostmem.ReadAll(r, t.Bytes()+1)
	switch {
	case err != nil:
		return nil, err
	case len(elements) < t.Bytes():
		return nil, fmt.Errorf("%v needs %d bytes, and there are %d: %w", t, t.Bytes(), len(elements), io.ErrUnexpectedEOF)
	case len(elements) > t.Bytes():
		return nil, fmt.Errorf("there are more bytes than the header's %v needs", t)
	}
	a := ir.Array{Type: t, Data: elements}
	if size := t.DType.Size(); size > 1 {
		for element := range slices.Chunk(a.Data, size) {
			slices.Reverse(element) // the format is big-endian
		}
	}
	return tensors.Tensor(a), nil
}

func decodeIDXHeader(r io.Reader) (ir.Type, error) {
	var magic [4]byte
	if _, err := io.ReadFull(r, magic[:]); errors.Is(err, io.EOF) {
		return ir.Type{}, errors.New("the file is empty")
	} else if err != nil {
		return ir.Type{}, err
	}
	dtype, known := idxTypes[magic[2]]
	if magic[0] != 0 || magic[1] != 0 || !known || magic[3] == 0 {
		return ir.Type{}, fmt.Errorf("not an IDX file: it starts with %q", magic)
	}
	extents := make([]uint32, magic[3])
	if err := binary.Read(r, binary.BigEndian, extents); errors.Is(err, io.EOF) {
		return ir.Type{}, io.ErrUnexpectedEOF
	} else if err != nil {
		return ir.Type{}, err
	}
	t, bytes := ir.Type{DType: dtype}, float64(dtype.Size())
	for _, extent := range extents {
		t.Shape, bytes = append(t.Shape, int(extent)), bytes*float64(max(extent, 1))
	}
	if bytes > maxIDXBytes {
		return ir.Type{}, fmt.Errorf("the header's shape, %v, is past the limit of 64 GiB", extents)
	}
	return t, nil
}
