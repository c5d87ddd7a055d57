// Package nccl binds NCCL's all-reduce. Except for [Load], its calls need a current
// context.
package nccl

import (
	"fmt"
	"sync"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/dynlib"
	"github.com/volute-ml/volute/internal/ir"
)

type status int32

// ID lets the processes of a job find one another. C takes it by value.
type ID struct{ A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P uint64 }

// Communicator is one process's end of a job.
type Communicator uintptr

var (
	getUniqueID    func(*ID) status
	commInitRank   func(c *Communicator, size int32, id ID, rank int32) status
	commAbort      func(Communicator) status
	allReduce      func(src, dst cu.Ptr, count int, datatype, op int32, c Communicator, s cu.Stream) status
	getErrorString func(status) string
	getLastError   func(Communicator) string
)

var symbols = map[string]any{
	"ncclGetUniqueId": &getUniqueID, "ncclCommInitRank": &commInitRank, "ncclCommAbort": &commAbort,
	"ncclAllReduce": &allReduce, "ncclGetErrorString": &getErrorString, "ncclGetLastError": &getLastError,
}

var loaded struct {
	sync.Mutex
	done bool
}

// Load loads the library; cuda is the major version to advise. The first success
// serves the whole process.
func Load(cuda int) error {
	loaded.Lock()
	defer loaded.Unlock()
	if loaded.done {
		return nil
	}
	lib, err := dynlib.Open(dynlib.Spec{
		Title: "NCCL 2", Names: []string{"libnccl.so.2"},
		Advice: fmt.Sprintf(`training on several GPUs needs it: install libnccl2 or run "pip install nvidia-nccl-cu%d"`, cuda),
	})
	if err == nil {
		err = lib.Bind(symbols)
	}
	loaded.done = err == nil
	return err
}

func (s status) err(call string) error {
	if s == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s: %s", call, getErrorString(s), getLastError(0))
}

// NewID is called by one process, which gives the result to the others.
func NewID() (ID, error) {
	var id ID
	err := getUniqueID(&id).err("ncclGetUniqueId")
	return id, err
}

// Join waits for all processes to call it.
func Join(id ID, rank, size int) (Communicator, error) {
	var c Communicator
	if err := commInitRank(&c, int32(size), id, int32(rank)).err("ncclCommInitRank"); err != nil {
		return 0, err
	}
	return c, nil
}

// Sum queues the replacement of a vector of Float32 or Float64 by its sum over all
// processes.
func (c Communicator) Sum(s cu.Stream, vector cu.Ptr, t ir.Type) error {
	const float32Type, float64Type, sum = 7, 8, 0
	datatype := int32(float32Type)
	if t.DType == ir.Float64 {
		datatype = float64Type
	}
	return allReduce(vector, vector, t.Shape.Size(), datatype, sum, c, s).err("ncclAllReduce")
}

// Close frees the communicator, after the graphs that use it, without needing the
// other processes.
func (c Communicator) Close() error { return commAbort(c).err("ncclCommAbort") }
