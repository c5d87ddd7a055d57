package rnn

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// tileFetcher lays out the shared memory of a [Tiles] kernel, and writes the code that brings
// the steps' inputs there.
type tileFetcher struct {
	Tiles
	csource.Writer
	inputs    []fetchedInput
	exchanged []sharedArray
	run       int // steps
}

// sharedArray is a field in shared memory, with so many elements for each of some rows or warps.
type sharedArray struct {
	name         string
	dtype        ir.DType
	copies, size int
}

func (a sharedArray) bytes() int { return intmath.RoundUp(a.copies*a.size*a.dtype.Size(), packBytes) }

// fetchedInput moves in pieces, which some threads share out: those of its row, or the whole
// block if all its rows have the same. A piece of less than a word goes through a register.
type fetchedInput struct {
	sharedArray
	buffer, threads int
	piece           int // elements
}

func (in fetchedInput) isAsync() bool { return in.piece*in.dtype.Size() >= wordBytes }

// isCommon reports whether all rows of a block have the same part of an input.
func (k Tiles) isCommon(buffer int) bool {
	rows := k.RowsInBlock()
	return rows == 1 || k.lastExtent()%rows == 0 && k.ports[buffer].Rows[k.Axes[len(k.Axes)-1]] == 0
}

func newTileFetcher(k Tiles, staged []int, exchanged []sharedArray) (*tileFetcher, error) {
	f := &tileFetcher{Tiles: k, exchanged: exchanged}
	for _, buffer := range staged {
		t := k.buffers[buffer]
		in := fetchedInput{buffer: buffer, threads: k.Threads(), piece: k.packable(k.ports[buffer], buffer)}
		in.sharedArray = sharedArray{name: fmt.Sprint("b", buffer), dtype: t.DType, copies: 1, size: t.Shape.Size()}
		if !k.isCommon(buffer) {
			in.copies = k.RowsInBlock()
			in.threads = k.rowThreads()
		}
		if !in.isAsync() {
			in.piece = 1
		}
		f.inputs = append(f.inputs, in)
	}

	// A long run hides the wait for memory, as long as it leaves room for the other blocks.
	const longestRun, mostRegisters, mostCopies, mostResident = 16, 24, 48, 16
	room := k.chip.MaxShared / min(intmath.CeilDiv(k.Launched()*k.Groups, k.chip.SMs), mostResident) * 7 / 8
	for f.run = longestRun; f.run > 1; f.run /= 2 {
		if f.shared() <= room && f.pieces(false) <= mostRegisters && f.pieces(true) <= mostCopies {
			break
		}
	}
	if f.shared() > k.chip.MaxShared {
		return nil, errors.New("a step does not fit the shared memory")
	}
	return f, nil
}

// piecesOf mirrors COUNT in Share.
func (f *tileFetcher) piecesOf(in fetchedInput) int {
	pieces := in.size / in.piece
	return intmath.CeilDiv(f.run, max(in.threads/pieces, 1)) * intmath.CeilDiv(pieces, in.threads)
}

// pieces counts a thread's in a run: those that are copied asynchronously, or the others.
func (f *tileFetcher) pieces(async bool) (total int) {
	for _, in := range f.inputs {
		total += f.piecesOf(in) * count(in.isAsync() == async)
	}
	return total
}

func (f *tileFetcher) staged() (arrays []sharedArray) {
	for _, in := range f.inputs {
		arrays = append(arrays, in.sharedArray)
	}
	return arrays
}

func structBytes(fields []sharedArray) (bytes int) {
	for _, a := range fields {
		bytes += a.bytes()
	}
	return max(bytes, packBytes)
}

func (f *tileFetcher) shared() int {
	return 2*f.run*structBytes(f.staged()) + 2*structBytes(f.exchanged)
}

func (f *tileFetcher) declare(name string, fields []sharedArray) {
	f.Struct(fmt.Sprintf("alignas(%d) %s", packBytes, name), func() {
		for _, a := range fields {
			f.Line("alignas(%d) %s %s[%d][%d];", packBytes, csource.Type(a.dtype), a.name, a.copies, a.size)
		}
	})
}

func (f *tileFetcher) source() string {
	f.declare("Inputs", f.staged())
	f.declare("Exchange", f.exchanged)
	f.Struct("Shared", func() {
		f.Line("Inputs runs[2][RUN];")
		f.Line("Exchange exchanges[2];")
	})
	f.Line(`static_assert(sizeof(Shared) == %d, "the host's layout differs");`, f.shared())
	f.Struct("Fetch", func() {
		for _, in := range f.inputs {
			if !in.isAsync() {
				f.Line("%s %s[%d];", csource.Type(in.dtype), in.name, f.piecesOf(in))
			}
		}
		f.Block("INLINE void start(const Seat& seat, Inputs* run, int first)", f.start)
		f.Block("INLINE void land(const Seat& seat, Inputs* run) const", f.land)
	})
	return f.Text()
}

// each returns the head of a loop over the thread's pieces, and where one goes.
func (in fetchedInput) each() (head, to string) {
	thread, row := "threadIdx.x", "0"
	if in.copies > 1 {
		thread, row = "seat.lane", "seat.row"
	}
	head = fmt.Sprintf("EACH_PIECE(%d, %d, %s)", in.size/in.piece, in.threads, thread)
	return head, fmt.Sprintf("run[own.step].%s[%s][own.piece * %d]", in.name, row, in.piece)
}

func (f *tileFetcher) start() {
	f.Line("const Cursor& at = seat.at;")
	for _, in := range f.inputs {
		port := f.ports[in.buffer]
		head, to := in.each()
		element := spelling.Offset(fmt.Sprint("own.piece * ", in.piece), port.Part, port.Strides)
		from := fmt.Sprintf("%s[%s]", f.part(in.buffer, "first + own.step"), element)
		if in.isAsync() {
			f.Line("%s copy_async<%d>(&%s, &%s);", head, in.piece*in.dtype.Size(), to, from)
		} else {
			f.Line("%s %s[n] = %s;", head, in.name, from)
		}
	}
}

func (f *tileFetcher) land() {
	for _, in := range f.inputs {
		if head, to := in.each(); !in.isAsync() {
			f.Line("%s %s = %s[n];", head, to, in.name)
		}
	}
}
