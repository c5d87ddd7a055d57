// Package format reads and writes ONNX's files. It checks what can be checked
// without knowing any operator: sizes, nesting, and that tensors hold what
// their dimensions say.
package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/volute-ml/volute/internal/hostmem"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// The limits on a file.
const (
	// MaxBytes is protobuf's own limit. External data does not count.
	MaxBytes = 1<<31 - 1
	// MaxEntries bounds the messages and names. Two bytes of a file can cost
	// hundreds in memory, so the size alone is no protection.
	MaxEntries = 1 << 21
	// MaxNesting bounds messages within messages. A subgraph takes three levels.
	MaxNesting = 100
	// MaxRank bounds a tensor's axes.
	MaxRank = 32
)

var errDamaged = errors.New("the file is truncated, damaged or not in ONNX's format")

// impostors are files that people mistake for a model.
var impostors = []struct{ prefix, what string }{
	{"version https://git-lfs", "a Git LFS pointer; fetch the real file with git lfs pull"},
	{"\x1f\x8b", "compressed with gzip; unpack it first"},
	{"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz; unpack or convert it"},
	{"\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX"},
	{"\x93NUMPY", "a NumPy array"},
	{"<!DOCTYPE", "a web page; download the raw file"},
	{"<html", "a web page; download the raw file"},
}

// Impostor returns an error that says what data is, if it is a known kind of
// file other than ONNX's.
func Impostor(data []byte) error {
	text := bytes.TrimLeft(data[:min(len(data), 256)], "\ufeff\r\n ")
	for _, other := range impostors {
		if bytes.HasPrefix(text, []byte(other.prefix)) {
			return fmt.Errorf("the file is %s", other.what)
		}
	}
	return nil
}

// ReadFile returns a file's content, unless it is past [MaxBytes].
func ReadFile(f fs.File) ([]byte, error) { return readInto(f, hostmem.Make) }

// readInto is [ReadFile] with memory from allocate, unless f is longer than it says, as a pipe is.
func readInto(f fs.File, allocate func(size int) ([]byte, error)) ([]byte, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if err := checkSize(info.Size()); err != nil {
		return nil, err
	}
	room, err := allocate(int(info.Size()) + bytes.MinRead)
	if err != nil {
		return nil, err
	}
	content := bytes.NewBuffer(room[:0])
	_, err = content.ReadFrom(io.LimitReader(f, MaxBytes+1))
	return content.Bytes(), err
}

func checkSize(size int64) error {
	if size > MaxBytes {
		return fmt.Errorf("the file's %d bytes are past the limit of 2 GiB; save its weights as external data", size)
	}
	return nil
}

// DecodeModel parses a model. The result shares no memory with data.
func DecodeModel(data []byte) (*pb.Model, error) {
	model := new(pb.Model)
	if err := decode(data, model); err != nil {
		return nil, err
	}
	if model.Graph == nil {
		return nil, fmt.Errorf("there is no graph: %w", errDamaged)
	}
	if len(model.Opsets) == 0 {
		return nil, fmt.Errorf("there is no opset: %w", errDamaged)
	}
	return model, nil
}

func decode(data []byte, into proto.Message) error {
	if err := hostmem.Check(len(data)); err != nil { // the message copies its tensors
		return err
	}
	if len(data) == 0 {
		return errors.New("the file is empty")
	}
	if err := checkSize(int64(len(data))); err != nil {
		return err
	}
	if err := Impostor(data); err != nil {
		return err
	}
	budget := MaxEntries
	if err := survey(data, into.ProtoReflect().Descriptor(), MaxNesting, &budget); err != nil {
		return err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, into); err != nil {
		return errDamaged
	}
	return nil
}

// survey holds a message to the limits without allocating.
func survey(data []byte, message protoreflect.MessageDescriptor, depth int, budget *int) error {
	if depth == 0 {
		return fmt.Errorf("the file's nesting is past the limit of %d messages", MaxNesting)
	}
	for len(data) > 0 {
		number, kind, tag := protowire.ConsumeTag(data)
		if tag < 0 || kind == protowire.StartGroupType {
			return errDamaged
		}
		size := protowire.ConsumeFieldValue(number, kind, data[tag:])
		if size < 0 {
			return errDamaged
		}
		value := data[tag : tag+size]
		data = data[tag+size:]
		field := message.Fields().ByNumber(number)
		if field == nil || kind != protowire.BytesType {
			continue
		}
		if *budget--; *budget < 0 {
			return fmt.Errorf("the file is past the limit of %d messages and names", MaxEntries)
		}
		if field.Message() != nil {
			content, _ := protowire.ConsumeBytes(value)
			if err := survey(content, field.Message(), depth-1, budget); err != nil {
				return err
			}
		}
	}
	return nil
}
