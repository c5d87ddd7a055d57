//go:build (linux || darwin) && (amd64 || arm64) && !android

package mpi

import (
	"fmt"
	"runtime"

	"github.com/ebitengine/purego"

	"github.com/volute-ml/volute/internal/ir"
)

func open(name string) (*library, error) {
	runtime.LockOSThread() // the loader keeps its explanation of a failure for each thread
	defer runtime.UnlockOSThread()
	// Open MPI's plug-ins look for its symbols globally.
	loaded, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, err
	}
	has := func(symbol string) bool {
		_, err := purego.Dlsym(loaded, symbol)
		return err == nil
	}
	lib := &library{}
	for symbol, fn := range map[string]any{
		"MPI_Init_thread": &lib.initThread, "MPI_Finalize": &lib.finalize, "MPI_Comm_rank": &lib.rank, "MPI_Comm_size": &lib.size,
		"MPI_Allreduce": &lib.allReduce, "MPI_Bcast": &lib.broadcast,
	} {
		if !has(symbol) {
			return nil, fmt.Errorf("%s lacks MPI's functions", name)
		}
		purego.RegisterLibFunc(fn, loaded, symbol)
	}
	isOpenMPI := has("ompi_mpi_comm_world")
	if !isOpenMPI && !has("MPIR_Dup_fn") {
		return nil, fmt.Errorf("%s has the ABI of neither Open MPI nor MPICH", name)
	}
	if finalize := lib.finalize; !isOpenMPI {
		// MPICH takes leave of its launcher in an exit handler. Go runs none, but
		// unloading the library does.
		lib.finalize = func() int32 {
			defer purego.Dlclose(loaded)
			return finalize()
		}
	}
	constant := func(openMPI string, mpich handle) handle {
		if !isOpenMPI {
			return mpich
		}
		address, _ := purego.Dlsym(loaded, "ompi_mpi_"+openMPI)
		return handle(address)
	}
	lib.world = constant("comm_world", 0x44000000)
	lib.reductions = [...]handle{Sum: constant("op_sum", 0x58000003), Max: constant("op_max", 0x58000001)}
	lib.types = map[ir.DType]handle{
		ir.Uint8: constant("byte", 0x4c00010d), ir.Int64: constant("int64_t", 0x4c00083a),
		ir.Float32: constant("float", 0x4c00040a), ir.Float64: constant("double", 0x4c00080b),
	}
	return lib, nil
}
