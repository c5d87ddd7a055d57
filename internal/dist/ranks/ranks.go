// Package ranks keeps the processes of a job in step.
//
// A collective call that one process misses leaves the others waiting for ever. So
// each is preceded by a [World.Meet]: one small exchange, always of the same size,
// in which every process says what it is about to do and whether it has failed. A
// process that ends says so at a meeting too. Either all go on, or all return an
// error.
package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"github.com/volute-ml/volute/internal/dist/launch"
	"github.com/volute-ml/volute/internal/dist/mpi"
	"github.com/volute-ml/volute/internal/ir"
)

// World is the job that this process belongs to. A nil World is a process alone,
// whose calls communicate nothing. One goroutine uses it at a time.
type World struct {
	mpi   *mpi.World
	place launch.Place
	// over, once set, is why there will be no more meetings.
	over error
	// orderly says that all ranks know it is over, and so will finalize.
	orderly bool
	// stopWatching lets the other ranks end without ending this one.
	stopWatching context.CancelFunc
	say, hear    minutes
}

var job struct {
	sync.Mutex
	world *World
	err   error
}

// Join returns the world, which is nil unless a launcher started several
// processes. The first call waits for all of them.
func Join() (*World, error) {
	world, err := join()
	together.Store(world != nil)
	return world, err
}

// join is [Join] for a process that may only want to know its place.
func join() (*World, error) {
	place := launch.Here()
	if place.Size == 1 {
		return nil, nil
	}
	job.Lock()
	defer job.Unlock()
	if job.world != nil || job.err != nil {
		return job.world, job.err
	}
	world, err := connect(place)
	if err != nil {
		started := "a job"
		if place.Size > 0 {
			started = fmt.Sprint(place.Size, " processes")
		}
		job.err = fmt.Errorf("%s started %s, but %w (or set VOLUTE_DISTRIBUTED=off to run each process by itself)", place.Launcher, started, err)
		return nil, job.err
	}
	job.world = world
	return world, nil
}

// connect starts MPI. A library that does not know the launcher takes each process
// for a job of its own, so a count of one is never believed.
func connect(place launch.Place) (*World, error) {
	joined, err := mpi.Init(place.Launcher)
	if err != nil {
		return nil, err
	}
	if joined.Size == 1 || joined.Rank != place.Rank || place.Size > 0 && joined.Size != place.Size {
		return nil, fmt.Errorf("the MPI library counts %d, so it may not go with the launcher; give the right one's path in %s",
			joined.Size, mpi.LibraryVariable)
	}
	place, err = complete(place, joined)
	if err != nil {
		return nil, err
	}
	watching, stop := context.WithCancel(context.Background())
	if place.Launcher == launch.Hydra {
		go endWithNeighbour(watching, place.Rank)
	}
	return &World{mpi: joined, place: place, stopWatching: stop}, nil
}

// endWithNeighbour makes up for Hydra, which ends a job only when it sees a rank's
// socket close. It misses that if it has reaped the rank first, or if a child of the
// rank holds the socket. A collective cannot be interrupted, so this process exits,
// as Hydra would have made it, and Hydra then ends the rest.
func endWithNeighbour(ctx context.Context, rank int) {
	if launch.AwaitEndOfNeighbour(ctx) {
		fmt.Fprintf(os.Stderr, "volute: rank %d ends, since another rank on its machine has ended without closing its device\n", rank)
		os.Exit(1)
	}
}

// Leave ends this process's part in the job, if it has joined one.
func Leave() error {
	job.Lock()
	defer job.Unlock()
	w := job.world
	if w == nil {
		return nil
	}
	_ = w.Agree(leaving, nil) // it is the ranks that wanted to go on that have an error
	w.stopWatching()
	job.world, job.err = nil, errors.New("the job ended when its last device was closed; keep one open until all training is done")
	if w.over != nil && !w.orderly {
		return nil // the others may be stuck, and the launcher ends them if this one does not finalize
	}
	w.over = job.err
	return w.mpi.Finalize()
}

// Rank returns the number of this process.
func (w *World) Rank() int {
	if w == nil {
		return 0
	}
	return w.mpi.Rank
}

// Size returns the number of processes.
func (w *World) Size() int {
	if w == nil {
		return 1
	}
	return w.mpi.Size
}

// Purpose is what a process is about to do.
type Purpose int64

// The purposes.
const (
	Starting Purpose = iota
	Fetching
	Stepping
	Reporting
	Saving
	Loading
	Evaluating
	Closing
	leaving
)

func (p Purpose) String() string {
	return [...]string{
		"making a trainer", "taking the next batch in Fit", "training a step", "reporting in Fit", "saving a checkpoint",
		"loading a checkpoint", "evaluating", "closing its trainer", "closing its device",
	}[p]
}

// Votes are numbers of which a meeting keeps the largest.
type Votes [3]int64

// minutes is what is exchanged. A largest negation is a smallest value.
type minutes struct {
	purpose, negatedPurpose int64
	failed                  int64 // the number of ranks from the first that failed on
	votes                   Votes
}

func (m *minutes) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(m)), unsafe.Sizeof(*m)) }

// Meet waits for all ranks. It returns an error on all if any brings a failure, or
// if their purposes differ; after the latter, every meeting fails at once.
func (w *World) Meet(purpose Purpose, votes Votes, failure error) (Votes, error) {
	switch {
	case w == nil:
		return votes, failure
	case w.over != nil && failure != nil:
		return Votes{}, failure
	case w.over != nil:
		return Votes{}, w.over
	}
	w.say = minutes{purpose: int64(purpose), negatedPurpose: -int64(purpose), votes: votes}
	if failure != nil {
		w.say.failed = int64(w.Size() - w.Rank())
	}
	if err := w.mpi.Reduce(mpi.Max, ir.Int64, w.hear.bytes(), w.say.bytes()); err != nil {
		return Votes{}, w.Abandon(err)
	}
	if first, last := Purpose(-w.hear.negatedPurpose), Purpose(w.hear.purpose); first != last {
		w.over = fmt.Errorf("one rank is %v while another is %v; one has failed, or they do not make the same calls", first, last)
		w.orderly = true
		w.stopWatching()
	}
	if w.hear.failed == 0 {
		return w.hear.votes, w.over
	}
	culprit := w.Size() - int(w.hear.failed)
	message, err := w.Text(fmt.Sprint(failure), culprit)
	if failure == nil {
		failure = fmt.Errorf("rank %d: %s", culprit, message)
	}
	return w.hear.votes, errors.Join(failure, err)
}

// Agree is a meeting without votes.
func (w *World) Agree(purpose Purpose, failure error) error {
	_, err := w.Meet(purpose, Votes{}, failure)
	return err
}

// Abandon records that this rank failed where it cannot tell the others, and
// returns err. Nil changes nothing.
func (w *World) Abandon(err error) error {
	if w != nil && err != nil && w.over == nil {
		w.over = fmt.Errorf("this rank has fallen out of the job: %w", err)
	}
	return err
}

// The calls below must follow a meeting, with nothing between that can fail.

// Broadcast fills data, which has one length on all ranks, with that of rank 0.
func (w *World) Broadcast(data []byte) error {
	if w == nil {
		return nil
	}
	return w.Abandon(w.mpi.Broadcast(data, 0))
}

// Text returns the text that root gives.
func (w *World) Text(text string, root int) (string, error) {
	if w == nil {
		return text, nil
	}
	length := ir.ArrayOf(ir.TypeOf(ir.Int64), float64(len(text)))
	if err := w.mpi.Broadcast(length.Data, root); err != nil {
		return "", w.Abandon(err)
	}
	data := make([]byte, length.Int(0))
	copy(data, text)
	err := w.Abandon(w.mpi.Broadcast(data, root))
	return string(data), err
}

// Sum sets dst to the sum of all ranks' src, which is Float32 or Float64. It may be
// called from another goroutine, between meetings.
func (w *World) Sum(dtype ir.DType, dst, src []byte) error {
	if w == nil {
		copy(dst, src)
		return nil
	}
	return w.mpi.Reduce(mpi.Sum, dtype, dst, src)
}

// Confirm is a meeting of ranks that are starting, as driver.Group has it.
func (w *World) Confirm(failure error) error { return w.Agree(Starting, failure) }
