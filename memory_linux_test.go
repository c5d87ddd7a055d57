package volute_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

// limitAddresses lets the process have so many more bytes, as ulimit -v would.
func limitAddresses(t *testing.T, more uint64) {
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	var pages uint64
	_, err = fmt.Sscan(string(statm), &pages)
	require.NoError(t, err)
	limit := pages*uint64(os.Getpagesize()) + more
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: limit, Max: limit}))
}

// hugeCheckpoint writes a file of 4 GiB that takes no room on disk.
func hugeCheckpoint(t *testing.T) string {
	const size = 1 << 32
	header := fmt.Sprintf(`{"w":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}`, size/4, size)
	start := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	path := filepath.Join(t.TempDir(), "huge.safetensors")
	require.NoError(t, os.WriteFile(path, start, 0o644))
	require.NoError(t, os.Truncate(path, int64(len(start))+size))
	return path
}

func TestMemoryPastTheLimitIsAnError(t *testing.T) {
	const limited = "VOLUTE_TEST_LIMITED"
	if os.Getenv(limited) == "" { // the limit is for good, so it is set in a copy of this process
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), limited+"=1", "GOMAXPROCS=2")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	d := testdevice.Open(t, "cpu")
	limitAddresses(t, 1500<<20)

	outerSum := modeltest.Compile(t, d, func(in []*gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{ops.Add(in[0], in[1])}
	}, graph.Config{})
	output := func(mebibytes int) error {
		column := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(256*mebibytes, 1))
		row := tensor.New(tensor.Of(tensor.Float32), tensor.WithShape(1, 1024))
		_, err := outerSum.Call(t.Context(), column, row)
		return err
	}
	for range 8 {
		require.NoError(t, output(150), "earlier outputs are garbage")
	}
	require.ErrorIs(t, output(700), device.ErrOutOfMemory, "the device has room for it, but then not the host")
	require.ErrorIs(t, output(3000), device.ErrOutOfMemory)

	module := nn.NewModule(0)
	module.Embedding("tokens", 4_000_000, 1000)
	require.ErrorIs(t, module.Err(), device.ErrOutOfMemory)

	_, err := checkpoint.Read(hugeCheckpoint(t))
	require.ErrorIs(t, err, device.ErrOutOfMemory)

	assert.NoError(t, output(1), "the process goes on")
}
