package format

import (
	"unsafe"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/volute-ml/volute/onnx/internal/pb"
)

// weightPath is the fields that lead from a model to its initializers' raw data.
var weightPath = []protowire.Number{7, 5, 9}

// AdoptModel is [DecodeModel] for data that the caller gives up. If that is mostly
// weights, they stay where they are and are not copied.
func AdoptModel(data []byte) (*pb.Model, error) {
	if err := checkSize(int64(len(data))); err != nil {
		return nil, err
	}
	s := stripper{room: len(data) / 4}
	rest, ok := s.strip(nil, data, weightPath)
	if !ok || len(rest) == 0 {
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
