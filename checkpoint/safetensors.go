package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

// A safetensors file is the length of a JSON header, that header, and then the
// tensors' little-endian elements with nothing between them.

const (
	metadataKey    = "__metadata__"
	maxHeaderBytes = 100 << 20 // the format's own limit
)

var dtypeNames = [...]string{
	ir.Bool: "BOOL", ir.Float16: "F16", ir.BFloat16: "BF16", ir.Float32: "F32", ir.Float64: "F64",
	ir.Int8: "I8", ir.Int16: "I16", ir.Int32: "I32", ir.Int64: "I64",
	ir.Uint8: "U8", ir.Uint16: "U16", ir.Uint32: "U32", ir.Uint64: "U64",
}

// entry is a tensor in the header.
type entry struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets [2]int `json:"data_offsets"`
	name    string
}

// contents is a file in the terms of the IR.
type contents struct {
	arrays   map[string]ir.Array
	metadata map[string]string
}

func (c contents) encode(w io.Writer) error {
	// With the widest elements first, every tensor is aligned.
	names := slices.SortedFunc(maps.Keys(c.arrays), func(a, b string) int {
		return cmp.Or(c.arrays[b].DType.Size()-c.arrays[a].DType.Size(), cmp.Compare(a, b))
	})
	header, offset := map[string]any{metadataKey: c.metadata}, 0
	for _, name := range names {
		a := c.arrays[name]
		header[name] = entry{DType: dtypeNames[a.DType], Shape: append([]int{}, a.Shape...), Offsets: [2]int{offset, offset + len(a.Data)}}
		offset += len(a.Data)
	}
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	text = append(text, bytes.Repeat([]byte(" "), -len(text)&7)...)
	_, err = w.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...))
	for _, name := range names {
		if err == nil {
			_, err = w.Write(c.arrays[name].Data)
		}
	}
	return err
}

// decode reads a file of a size. It allocates no more than the file holds.
func decode(r io.Reader, size int64) (contents, error) {
	text, err := readHeader(r, size)
	if err != nil {
		return contents{}, err
	}
	entries, metadata, err := parseHeader(text)
	if err != nil {
		return contents{}, fmt.Errorf("the header is corrupt: %w", err)
	}
	c, offset, available := contents{map[string]ir.Array{}, metadata}, 0, int(size)-8-len(text)
	for _, e := range entries {
		t, err := e.typ()
		switch {
		case err != nil:
			return contents{}, fmt.Errorf("tensor %q: %w", e.name, err)
		case e.Offsets != [2]int{offset, offset + t.Bytes()}:
			return contents{}, fmt.Errorf("the header is corrupt: tensor %q, a %v, is said to take bytes %d to %d",
				e.name, t, e.Offsets[0], e.Offsets[1])
		case e.Offsets[1] > available:
			return contents{}, fmt.Errorf("the file is truncated: it ends within tensor %q", e.name)
		}
		a, err := ir.Allocate(t)
		if err != nil {
			return contents{}, fmt.Errorf("tensor %q: %w", e.name, err)
		}
		if _, err := io.ReadFull(r, a.Data); err != nil {
			return contents{}, err
		}
		c.arrays[e.name] = a
		offset = e.Offsets[1]
	}
	if offset != available {
		return contents{}, fmt.Errorf("the file is corrupt: %d bytes follow its last tensor", available-offset)
	}
	return c, nil
}

// lookalikes are what people have in place of a safetensors file, by their start.
var lookalikes = map[string]string{
	"\x1f\x8b\x08": "gzipped; unpack it first",
	"version h":    "a Git LFS pointer; fetch the file itself",
}

func readHeader(r io.Reader, size int64) ([]byte, error) {
	var start [9]byte
	if size < int64(len(start)) {
		return nil, fmt.Errorf("the file is truncated: it has %d bytes", size)
	}
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start[:])
	if length < 2 || length > maxHeaderBytes || start[8] != '{' {
		for magic, what := range lookalikes {
			if strings.HasPrefix(string(start[:]), magic) {
				return nil, fmt.Errorf("not a safetensors file: it is %s", what)
			}
		}
		return nil, errors.New("not a safetensors file, or its start is corrupt")
	}
	if int64(length) > size-8 {
		return nil, errors.New("the file is truncated: it ends within its header")
	}
	text := make([]byte, length)
	text[0] = start[8]
	_, err := io.ReadFull(r, text[1:])
	return text, err
}

// parseHeader returns the entries in the order of their data.
func parseHeader(text []byte) (entries []entry, metadata map[string]string, err error) {
	var header map[string]json.RawMessage
	if err := json.Unmarshal(text, &header); err != nil {
		return nil, nil, err
	}
	for name, raw := range header {
		if name == metadataKey {
			err = json.Unmarshal(raw, &metadata)
		} else {
			entries = append(entries, entry{name: name})
			err = json.Unmarshal(raw, &entries[len(entries)-1])
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%q: %w", name, err)
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return slices.Compare(a.Offsets[:], b.Offsets[:]) })
	return entries, metadata, nil
}

func (e entry) typ() (ir.Type, error) {
	at := slices.Index(dtypeNames[:], e.DType)
	if at < 1 {
		return ir.Type{}, fmt.Errorf("elements of type %q are not supported", e.DType)
	}
	t := ir.TypeOf(ir.DType(at), e.Shape...)
	return t, t.Shape.Check()
}
