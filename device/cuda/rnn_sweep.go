package cuda

import (
	"encoding/binary"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
)

// sweep runs all steps of a [rnn.Sweep].
type sweep struct {
	scratch int
	alone   bool
	windows int // that the sequence is cut into; zero counts as one
	record  func(s *stream, args sweepArgs) error
}

// streamArgs mirrors Stream in site.cuh.
type streamArgs struct {
	base       cu.Ptr
	group      int64
	step, wide uint32
}

// sweepArgs mirrors Sweep in site.cuh.
type sweepArgs struct {
	sweepHeader
	streams []streamArgs
}

type sweepHeader struct {
	lengths, scratch              cu.Ptr
	origin, steps, batch, settled int32
}

func (a sweepArgs) bytes() []byte { return packed(a.sweepHeader, a.streams) }

// packed lays out sized numbers, and structs and slices of them, without gaps.
func packed(parts ...any) []byte {
	var data []byte
	for _, part := range parts {
		data, _ = binary.Append(data, binary.LittleEndian, part) // it fails only on a type without a size
	}
	return data
}

// rnnText joins files from kernels/rnn, after the functions that steps are written in.
func rnnText(names ...string) string {
	return kernelText("index.cuh", "scalar.cuh") + rnnFiles(append([]string{"functions.cuh"}, names...)...)
}

func rnnFiles(names ...string) string {
	var paths []string
	for _, name := range names {
		paths = append(paths, "rnn/"+name)
	}
	return kernelText(paths...)
}

// generated marks code that comes from no file, for the compiler's messages.
func generated(code string) string { return "#line 1 \"generated\"\n" + code }

// sweepSource returns a sweep's step with the files that run it.
func sweepSource(s *rnn.Sweep, defines map[string]any, files ...string) source {
	return source{rnn.Entry, rnnText("numbers.cuh", "site.cuh") + generated(s.Source()) + rnnFiles(files...), defines}
}
