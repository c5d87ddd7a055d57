// Package mpi binds the few calls of MPI that data-parallel training needs, at run
// time and without cgo, from Open MPI or from MPICH and those that share its ABI.
package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/volute-ml/volute/internal/dist/launch"
	"github.com/volute-ml/volute/internal/ir"
)

// LibraryVariable names the environment variable that holds the library's path.
const LibraryVariable = "VOLUTE_MPI_LIBRARY"

// Reduction combines the ranks' elements.
type Reduction int

// The reductions.
const (
	Sum Reduction = iota
	Max
)

// World is all the processes of a job. Each must make the same calls in the same
// order. It is safe for concurrent use.
type World struct {
	Rank, Size int

	mu        sync.Mutex
	lib       *library
	staging   *staging
	finalize  chan struct{}
	finalized chan error
}

// Init loads the library that goes with a launcher, and starts it. It returns once
// all processes have called it, and may be called only once.
func Init(launcher launch.Launcher) (*World, error) {
	quietSignals()
	lib, err := load(candidates(launcher))
	if err != nil {
		return nil, err
	}
	w := &World{lib: lib, staging: kept(), finalize: make(chan struct{}), finalized: make(chan error, 1)}
	started := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // the thread that starts MPI must end it
		started <- w.start()
		<-w.finalize
		w.finalized <- check("MPI_Finalize", lib.finalize())
	}()
	return w, await(started)
}

// startLimit is how long a process waits for the others to arrive.
const startLimit = 30 * time.Minute

// await gives up on a start that cannot itself be interrupted. Launchers let a
// job wait for ever for a process that ended before it called [Init]. Once this one
// ends too, having called it, they end the whole job.
func await(started <-chan error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("%v have passed", startLimit))
	defer cancel()
	missing := make(chan bool, 1)
	go func() { missing <- launch.AwaitEndOfNeighbour(ctx) }()
	select {
	case err := <-started:
		return err
	case ended := <-missing:
		if ended {
			return errors.New("one on this machine ended before it joined; see its messages")
		}
		return fmt.Errorf("not all have joined, so one may have failed: %w", context.Cause(ctx))
	}
}

var (
	openMPINames  = []string{"libmpi.so.40", "libmpi.40.dylib"}
	mpichNames    = []string{"libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib"}
	spectrumNames = []string{"libmpi_ibm.so.3"} // which has Open MPI's ABI
	// Cray's MPICH is built for each of its compilers.
	crayNames = []string{
		"libmpi_cray.so.12",
		"libmpi_gnu.so.12",
		"libmpi_gnu_123.so.12",
		"libmpi_gnu_91.so.12",
		"libmpi_nvidia.so.12",
		"libmpi_intel.so.12",
		"libmpi_amd.so.12",
	}
)

func namesFor(launcher launch.Launcher) []string {
	switch launcher {
	case launch.OpenMPI:
		return slices.Concat(openMPINames, spectrumNames)
	case launch.JSM:
		return slices.Concat(spectrumNames, openMPINames)
	case launch.Hydra, launch.MVAPICH:
		return mpichNames
	case launch.PALS, launch.ALPS:
		return slices.Concat(crayNames, mpichNames, openMPINames)
	default:
		return slices.Concat(openMPINames, mpichNames, crayNames)
	}
}

func candidates(launcher launch.Launcher) []string {
	if path := os.Getenv(LibraryVariable); path != "" {
		return []string{path}
	}
	names := namesFor(launcher)
	// The launcher's own library is the one sure to go with it, and in an environment
	// of conda or Spack the loader does not know of it.
	if daemon, err := launch.Daemon().Executable(); err == nil {
		for _, name := range names {
			path := filepath.Join(daemon, "..", "..", "lib", name)
			if _, err := os.Stat(path); err == nil {
				return []string{path}
			}
		}
	}
	return names
}

// quietSignals keeps the network libraries behind MPI from taking over the signals
// with which Go turns faults into panics.
func quietSignals() {
	for name, value := range map[string]string{"UCX_ERROR_SIGNALS": "", "IPATH_NO_BACKTRACE": "1", "HFI_NO_BACKTRACE": "1"} {
		_ = os.Setenv(name, cmp.Or(os.Getenv(name), value))
	}
}

func load(names []string) (*library, error) {
	var faults []string
	for _, name := range names {
		lib, err := open(name)
		if err == nil {
			return lib, nil
		}
		if !strings.HasSuffix(name, ".dylib") || runtime.GOOS == "darwin" {
			faults = append(faults, err.Error())
		}
	}
	return nil, fmt.Errorf("there is no usable MPI library (%s); install the launcher's, or give its path in %s",
		strings.Join(faults, "; "), LibraryVariable)
}

func (w *World) start() error {
	const serialized = 2 // any thread may call, one at a time
	var provided, rank, size int32
	if err := check("MPI_Init_thread", w.lib.initThread(nil, nil, serialized, &provided)); err != nil {
		return err
	}
	if provided < serialized {
		return errors.New("the MPI library was built without support for threads")
	}
	err := errors.Join(check("MPI_Comm_rank", w.lib.rank(w.lib.world, &rank)), check("MPI_Comm_size", w.lib.size(w.lib.world, &size)))
	w.Rank, w.Size = int(rank), int(size)
	return err
}

func check(call string, code int32) error {
	if code != 0 {
		return fmt.Errorf("%s failed with code %d", call, code)
	}
	return nil
}

// pieceBytes is the most that one call exchanges.
const pieceBytes = 8 << 20

// staging is the only memory that MPI's collectives are given. MPI keeps what it
// has seen registered with the network card, and learns of a free by hooking libc,
// which Go bypasses: the card would go on using the old pages. So this is never freed.
type staging struct{ sent, received [pieceBytes / 8]uint64 }

var kept = sync.OnceValue(func() *staging { return new(staging) })

// Reduce sets dst, on every rank, to the reduction of all ranks' src. They hold
// Float32, Float64 or Int64.
func (w *World) Reduce(r Reduction, dtype ir.DType, dst, src []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := ir.AsBytes(w.staging.sent[:])
	received := ir.AsBytes(w.staging.received[:])
	for at := 0; at < len(src); at += pieceBytes {
		size := copy(sent, src[at:])
		count := int32(size / dtype.Size())
		code := w.lib.allReduce(&sent[0], &received[0], count, w.lib.types[dtype], w.lib.reductions[r], w.lib.world)
		if code != 0 {
			return check("MPI_Allreduce", code)
		}
		copy(dst[at:], received[:size])
	}
	return nil
}

// Broadcast fills data, which has one length on all ranks, with that of root.
func (w *World) Broadcast(data []byte, root int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	staged := ir.AsBytes(w.staging.sent[:])
	for piece := range slices.Chunk(data, pieceBytes) {
		copy(staged, piece)
		code := w.lib.broadcast(&staged[0], int32(len(piece)), w.lib.types[ir.Uint8], int32(root), w.lib.world)
		if code != 0 {
			return check("MPI_Bcast", code)
		}
		copy(piece, staged)
	}
	return nil
}

// Finalize is the last call. A launcher takes a process that ends without it to
// have failed, and ends the job.
func (w *World) Finalize() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.finalize)
	return <-w.finalized
}

// handle is a pointer in Open MPI and an int in MPICH, which are passed alike.
type handle uintptr

type library struct {
	initThread func(argc, argv unsafe.Pointer, required int32, provided *int32) int32
	finalize   func() int32
	rank, size func(communicator handle, out *int32) int32
	allReduce  func(src, dst *byte, count int32, datatype, op, communicator handle) int32
	broadcast  func(data *byte, count int32, datatype handle, root int32, communicator handle) int32

	world      handle
	types      map[ir.DType]handle
	reductions [2]handle
}
