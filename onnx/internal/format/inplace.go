package format

import (
	"io/fs"
	"slices"
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// weightPath is the fields that lead from a model to its initializers' raw data.
var weightPath = []protowire.Number{7, 5, 9}

// ReadModel parses a file. The result is valid for as long as r is kept.
func (r *Reader) ReadModel(f fs.File) (*pb.Model, error) {
	data, err := readInto(f, r.allocate)
	if err != nil {
		return nil, err
	}
	return r.adopt(data)
}

// CopyModel is [Reader.ReadModel] for a file's content.
func (r *Reader) CopyModel(content []byte) (*pb.Model, error) {
	if err := checkSize(int64(len(content))); err != nil {
		return nil, err
	}
	data, err := r.allocate(len(content))
	if err != nil {
		return nil, err
	}
	copy(data, content)
	return r.adopt(data)
}

// allocate returns memory that lasts as long as r.
func (r *Reader) allocate(size int) ([]byte, error) {
	block, err := hostmem.NewBlock(size)
	if err != nil {
		return nil, err
	}
	r.blocks = append(r.blocks, block)
	return block.Bytes, nil
}

func (r *Reader) dropLast() { r.blocks = slices.Delete(r.blocks, len(r.blocks)-1, len(r.blocks)) }

// adopt is [DecodeModel] for the data that r has allocated last. If that is mostly
// weights, they stay where they are and are not copied.
func (r *Reader) adopt(data []byte) (*pb.Model, error) {
	if err := checkSize(int64(len(data))); err != nil {
		return nil, err
	}
	s := stripper{room: len(data) / 4}
	rest, ok := s.strip(nil, data, weightPath)
	if !ok || len(rest) == 0 {
		defer r.dropLast()
		return DecodeModel(data)
	}
	model, err := DecodeModel(rest)
	if err != nil {
		return nil, err
	}
	free := 0 // from here to the next weights, nothing in data is needed any more
	for i, raw := range s.raw {
		if len(raw) == 0 {
			continue
		}
		const alignment = 8
		start := cap(data) - cap(raw)
		if aligned := start - int(uintptr(unsafe.Pointer(&raw[0]))%alignment); aligned >= free {
			start = aligned
			raw = data[start:][:copy(data[start:], raw)]
		}
		model.Graph.Initializers[i].Raw = raw
		free = start + len(raw)
	}
	return model, nil
}

// stripper copies a model without its initializers' raw data.
type stripper struct {
	raw  [][]byte // of each initializer
	room int      // how many more bytes it may spend
}

// strip appends to dst a message without the field that path leads to. It fails if the
// message is damaged, or it runs out of room.
func (s *stripper) strip(dst, message []byte, path []protowire.Number) ([]byte, bool) {
	for len(message) > 0 {
		number, kind, tag := protowire.ConsumeTag(message)
		if tag < 0 || kind == protowire.StartGroupType || s.room < 0 {
			return nil, false
		}
		size := protowire.ConsumeFieldValue(number, kind, message[tag:])
		if size < 0 {
			return nil, false
		}
		field := message[:tag+size]
		message = message[len(field):]
		if number != path[0] || kind != protowire.BytesType {
			if s.room -= len(field); s.room < 0 {
				return nil, false
			}
			dst = append(dst, field...)
			continue
		}
		content, _ := protowire.ConsumeBytes(field[tag:])
		switch len(path) {
		case 1:
			s.raw[len(s.raw)-1] = content
			continue
		case 2:
			s.raw = append(s.raw, nil)
			s.room -= int(unsafe.Sizeof(content))
		}
		inner, ok := s.strip(nil, content, path[1:])
		if !ok {
			return nil, false
		}
		dst = protowire.AppendBytes(append(dst, field[:tag]...), inner)
	}
	return dst, true
}
