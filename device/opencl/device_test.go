package opencl

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestUnusableDevicesAreRefused(t *testing.T) {
	for want, change := range map[string]func(*cl.Device){
		"Chip has OpenCL C 1.1 Mesa, and 1.2 is needed": func(c *cl.Device) { c.Language = "OpenCL C 1.1 Mesa" },
		"Chip has work-groups of 1, and 64 are needed":  func(c *cl.Device) { c.MaxThreads = 1 },
		"Chip has 1024 bytes of local memory":           func(c *cl.Device) { c.LocalMemory = 1024 },
	} {
		chip := cl.Device{Name: "Chip", Language: "OpenCL C 1.2", MaxThreads: 256, LocalMemory: 32 << 10}
		require.NoError(t, checkUsable(chip))
		change(&chip)
		_, err := open(0, chip)
		assert.ErrorContains(t, err, want)
	}
}

// The loader reads its list of drivers once, so this takes a process of its own.
func TestNoDeviceDriverIsNamed(t *testing.T) {
	const child = "VOLUTE_TEST_NO_PLATFORM"
	if os.Getenv(child) != "" {
		_, err := Open(0)
		require.ErrorIs(t, err, ErrNoDevice)
		require.Regexp(t, `(finds no platform|was not found); install .*OpenCL driver`, err)
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("only Linux's loaders can be given another list")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), child+"=1", "OCL_ICD_FILENAMES=", "OCL_ICD_VENDORS="+t.TempDir())
	output, err := cmd.CombinedOutput()
	assert.NoError(t, err, "%s", output)
}

func TestADeviceRefusesWhatItLacks(t *testing.T) {
	d := openAs(t, func(chip *cl.Device) {
		chip.Memory = 3 << 20
		chip.MaxBuffer = 2 << 20
		chip.HasFloat64 = false
	})
	_, err := d.Alloc(2<<20 + 1)
	require.ErrorIs(t, err, driver.ErrOutOfMemory)
	require.ErrorContains(t, err, "allows 2 MiB in one buffer, and 3 MiB are needed")

	first, err := d.Alloc(2 << 20)
	require.NoError(t, err)
	_, err = d.Alloc(2 << 20)
	require.ErrorIs(t, err, driver.ErrOutOfMemory)
	require.ErrorContains(t, first.Write(2<<20, []byte{1}), "do not fit")
	first.Free()
	require.ErrorContains(t, first.Read(0, make([]byte, 1)), "freed")
	assert.Zero(t, d.Stats().LiveBytes)

	_, err = d.Candidates(conformance.Masking(ir.Float64, 3).Task)
	require.ErrorContains(t, err, "has no float64")
	_, err = Open(1000)
	assert.ErrorContains(t, err, "there is no opencl:1000")
}

// marking has each work-group add 1 to its own byte of a buffer.
const marking = `#define THREADS 64
KERNEL mark(TENSOR(marks)) { if (get_local_id(0) == 0) AT(u8, marks)[GROUP] += 1; }`

const markedGroups = 100

// linkMarking links the kernel "mark" of some code, as if each group had so much work.
func linkMarking(t *testing.T, d *Device, code string, work int) (driver.Program, driver.Buffer, error) {
	marks, err := d.Alloc(markedGroups)
	require.NoError(t, err)
	t.Cleanup(marks.Free)
	require.NoError(t, marks.Write(0, make([]byte, markedGroups)))
	plan, err := d.candidate("mark", func(b *builder) *kernel {
		l := b.module(code).groups("mark", markedGroups, 64, work)
		return &kernel{record: func(r *recorder, m operands) { r.start(l, m.out[0]) }}
	}).Build()
	require.NoError(t, err)
	t.Cleanup(plan.Close)
	p, err := d.Link([]driver.Step{{Kernel: plan.Kernels[0], Out: []driver.Region{{Buffer: marks, Size: markedGroups}}}})
	if err == nil {
		t.Cleanup(p.Close)
	}
	return p, marks, err
}

func requireMarked(t *testing.T, marks driver.Buffer, times byte) {
	got := make([]byte, markedGroups)
	require.NoError(t, marks.Read(0, got))
	for group, mark := range got {
		require.Equal(t, times, mark, "group %d", group)
	}
}

func TestADeviceSaysWhyABuildFailed(t *testing.T) {
	_, _, err := linkMarking(t, openFirst(t), "kernel void mark() { no_such_name = 1; }", 0)
	require.ErrorIs(t, err, driver.ErrBuildFailed)
	assert.ErrorContains(t, err, "no_such_name")
}

func TestADeviceCutsLongLaunchesAndRunsWithoutAllocating(t *testing.T) {
	d := openAs(t, func(chip *cl.Device) { chip.Units = 2 })
	p, marks, err := linkMarking(t, d, marking, d.launchWork()/30)
	require.NoError(t, err)
	commands := p.(*program).commands
	require.Len(t, commands, 4)
	for i, c := range commands {
		assert.Equal(t, i > 0, c.flush, "launch %d must not join the batch before it", i)
	}
	const runs = 20
	assert.Zero(t, testing.AllocsPerRun(runs, func() { err = errors.Join(err, p.Run()) }))
	require.NoError(t, err)
	requireMarked(t, marks, runs+1)
}

func TestADeviceRunsProgramsAtOnce(t *testing.T) {
	d := openFirst(t)
	const runs = 10
	var running sync.WaitGroup
	var all []driver.Buffer
	for range 4 {
		p, marks, err := linkMarking(t, d, marking, 0)
		require.NoError(t, err)
		all = append(all, marks)
		running.Go(func() {
			for range runs {
				assert.NoError(t, errors.Join(p.Run(), d.Sync()))
			}
		})
	}
	running.Wait()
	for _, marks := range all {
		requireMarked(t, marks, runs)
	}
}

func TestADeviceKeepsProgramsOnDisk(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("VOLUTE_CACHE", folder)
	compiled := func() int64 {
		d := openFirst(t)
		p, marks, err := linkMarking(t, d, marking, 0)
		require.NoError(t, err)
		require.NoError(t, p.Run())
		requireMarked(t, marks, 1)
		return d.Stats().Counters["kernels compiled"]
	}
	assert.EqualValues(t, 1, compiled())
	assert.Zero(t, compiled())

	files, err := filepath.Glob(filepath.Join(folder, "kernels", "*.bin"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	require.NoError(t, os.Truncate(files[0], 100))
	assert.EqualValues(t, 1, compiled())
}

func TestADeviceIsWatchedWithoutWaiting(t *testing.T) {
	d := openFirst(t)
	p, marks, err := linkMarking(t, d, marking, 0)
	require.NoError(t, err)
	seen := make([]byte, markedGroups)
	for run := range byte(4) {
		require.NoError(t, p.Run())
		require.NoError(t, marks.(driver.LaggingReader).ReadLagging(seen))
		assert.Equal(t, run, seen[markedGroups-1])
	}
	assert.Zero(t, d.Stats().Syncs)
}
