package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
)

// stream records work into a graph. Each piece follows the one before it,
// unless after says otherwise.
type stream struct {
	device  *Device
	handle  cu.Stream
	written []extent // by the steps so far, each with all that a loop's body writes
	err     error    // the first failure of mark or after; it fails the Link
}

// mark is a point in a graph.
type mark []cu.Node

// mark returns the point that the work recorded last ends at.
func (s *stream) mark() mark {
	nodes, err := s.handle.Frontier()
	s.fail(err)
	return nodes
}

// after makes the next piece of work wait for these marks alone. A kernel must
// end with a point that follows all its work.
func (s *stream) after(marks ...mark) {
	if s.device.serial {
		return
	}
	nodes := slices.Concat(marks...)
	slices.Sort(nodes)
	s.fail(s.handle.SetFrontier(slices.Compact(nodes)))
}

func (s *stream) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// parallel records branches that may run at once, and joins them.
func (s *stream) parallel(branches ...func() error) error {
	start := s.mark()
	ends := make([]mark, len(branches))
	for i, branch := range branches {
		s.after(start)
		if err := branch(); err != nil {
			return err
		}
		ends[i] = s.mark()
	}
	if len(ends) > 0 {
		s.after(ends...)
	}
	return s.err
}

// launch records a kernel; see [cu.Stream.Launch] for its arguments.
func (s *stream) launch(f function, l cu.Launch, args ...any) error {
	handle, err := f.load()
	if err != nil {
		return err
	}
	l.Early = l.Early && !s.device.serial
	return s.handle.Launch(handle, l, args...)
}

// isConstant reports whether nothing in the graph so far writes to some memory, so
// that a kernel may read it before those ahead have ended.
func (s *stream) isConstant(p cu.Ptr, bytes int) bool {
	return !overlap(s.written, []extent{{p, p.Add(bytes)}})
}

func (s *stream) zero(dst cu.Ptr, bytes int) error { return s.handle.Fill(dst, 0, bytes) }

func (s *stream) copy(dst, src cu.Ptr, bytes int) error { return s.handle.Copy(dst, src, bytes) }

// cudnn returns the handle that records here. The kernel's Build must have
// called withCUDNN, since the handle cannot be made under capture.
func (s *stream) cudnn() cudnn.Handle { return s.device.dnn }
