package cuda

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// region allocates memory for the life of a test.
func region(t testing.TB, d *Device, bytes int) driver.Region {
	t.Helper()
	b, err := d.Alloc(bytes)
	require.NoError(t, err)
	t.Cleanup(b.Free)
	return driver.Region{Buffer: b, Size: bytes}
}

func holding(t testing.TB, d *Device, data []byte) driver.Region {
	t.Helper()
	r := region(t, d, len(data))
	require.NoError(t, r.Buffer.Write(0, data))
	return r
}

func contents[T ir.Element](t testing.TB, r driver.Region) []T {
	t.Helper()
	data := ir.NewArray(ir.TypeOf(ir.Uint8, r.Size)).Data
	require.NoError(t, r.Buffer.Read(r.Offset, data))
	return ir.As[T](data)
}

// firstKernel builds the first exact candidate that takes a case.
func firstKernel(t testing.TB, d *Device, c conformance.Case) driver.Kernel {
	t.Helper()
	candidates, err := d.Candidates(c.Task)
	require.NoError(t, err)
	for _, candidate := range candidates {
		if candidate.Notes != 0 {
			continue
		}
		if plan, err := candidate.Build(); err == nil {
			t.Cleanup(plan.Close)
			return plan.Kernels[0]
		}
	}
	require.FailNow(t, "every candidate declined")
	return nil
}

func link(t testing.TB, d *Device, steps ...driver.Step) driver.Program {
	t.Helper()
	p, err := d.Link(steps)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// mixing yields 3a+b, whose result depends on the order of steps.
func mixing(n int) conformance.Case {
	l := conformance.NewLoop(n)
	l.Store(l.Apply(ir.Add, l.Apply(ir.Mul, l.Input(ir.Uint32), l.Const(ir.Uint32, 3)), l.Input(ir.Uint32)))
	return l.Case()
}

func TestOpenNamesAMissingGPU(t *testing.T) {
	if _, err := Count(); err != nil {
		_, err := Open(0)
		require.ErrorIs(t, err, ErrNoGPU)
		return
	}
	_, err := Open(1000)
	require.ErrorContains(t, err, "there is no cuda:1000")
	assert.NotErrorIs(t, err, ErrNoGPU)
}

func TestWritesAndRunsKeepTheirOrderWithoutWaiting(t *testing.T) {
	for _, size := range []struct{ elements, steps int }{{5, 700}, {300_000, 40}, {13 << 20, 4}} {
		d, n := openGPU(t), size.elements
		total, batch, values := holding(t, d, make([]byte, 4*n)), region(t, d, 4*n), make([]uint32, n)
		p := link(t, d, driver.Step{Kernel: firstKernel(t, d, mixing(n)), In: []driver.Region{total, batch}, Out: []driver.Region{total}})
		want := make([]uint32, n)
		var warm driver.Stats
		for step := range size.steps {
			for i := range values {
				values[i] = uint32(step*step + i)
				want[i] = 3*want[i] + values[i]
			}
			require.NoError(t, batch.Buffer.Write(0, ir.AsBytes(values)))
			require.NoError(t, p.Run())
			if step == 1 {
				warm = d.Stats()
			}
		}
		assert.Equal(t, warm, d.Stats())
		assert.True(t, slices.Equal(want, contents[uint32](t, total)), "%d elements", n)
	}
}

func TestPartsAreMovedAsOne(t *testing.T) {
	// The sizes are written directly, ahead, and ahead in several pieces.
	for _, size := range []int{100, 300_000, maxAheadRing / 4} {
		d, rng := openGPU(t), rand.NewChaCha8([32]byte{})
		const count, gap = 3, 7
		written := count*(size+gap) + gap
		want := append(make([]byte, written), 1, 1, 1)
		r := holding(t, d, slices.Repeat([]byte{1}, len(want)))
		mover := r.Buffer.(driver.PartsMover)
		var parts, read driver.Parts
		for i := range count {
			offset := gap + i*(size+gap)
			parts = append(parts, driver.Part{Offset: offset, Data: want[offset:][:size]})
			read = append(read, driver.Part{Offset: offset, Data: make([]byte, size)})
		}
		for range 3 {
			for _, part := range parts {
				_, _ = rng.Read(part.Data)
			}
			require.NoError(t, mover.WriteParts(written, parts))
		}
		assert.True(t, slices.Equal(want, contents[byte](t, r)), "parts of %d bytes", size)
		require.NoError(t, mover.ReadParts(read))
		for i := range count {
			assert.True(t, slices.Equal(parts[i].Data, read[i].Data), "part %d of %d bytes", i, size)
		}
		require.ErrorContains(t, mover.WriteParts(len(want)+1, parts), "do not fit")
	}
}

func TestOnlyRepeatedWritesTakeMemoryToGoAhead(t *testing.T) {
	const parts = 4
	d, part := openGPU(t), make([]byte, 1<<20)
	r := region(t, d, parts*len(part))
	fill := func() int64 {
		for i := range parts {
			require.NoError(t, r.Buffer.Write(i*len(part), part))
		}
		return d.Stats().LiveBytes
	}
	assert.EqualValues(t, r.Size, fill())
	assert.EqualValues(t, r.Size+minAheadRing, fill())
	r.Buffer.Free()
	assert.Zero(t, d.Stats().LiveBytes)
}

func TestParallelBranchesActAsStepsInOrder(t *testing.T) {
	const n, slots = 1 << 16, 12
	d, rng := openGPU(t), rand.New(rand.NewPCG(1, 2))
	want := make([]uint32, slots*n)
	for i := range want {
		want[i] = rng.Uint32()
	}
	arena, k := holding(t, d, ir.AsBytes(want)), firstKernel(t, d, mixing(n))
	slot := func(i int) driver.Region { return driver.Region{Buffer: arena.Buffer, Offset: 4 * n * i, Size: 4 * n} }
	steps := make([]driver.Step, 300)
	for s := range steps {
		p := rng.Perm(slots)
		steps[s] = driver.Step{Kernel: k, In: []driver.Region{slot(p[0]), slot(p[1])}, Out: []driver.Region{slot(p[2])}}
		for i := range n {
			want[p[2]*n+i] = 3*want[p[0]*n+i] + want[p[1]*n+i]
		}
	}
	require.NoError(t, link(t, d, steps...).Run())
	assert.True(t, slices.Equal(want, contents[uint32](t, arena)))
}

func TestBuffersServeManyGoroutines(t *testing.T) {
	d := openGPU(t)
	var all sync.WaitGroup
	for g := range 8 {
		r := region(t, d, 50_000*(g+1))
		all.Go(func() {
			for i := range 20 {
				want, got := bytes.Repeat([]byte{byte(20*g + i)}, r.Size), make([]byte, r.Size)
				assert.NoError(t, r.Buffer.Write(0, want))
				assert.NoError(t, r.Buffer.Read(0, got))
				assert.True(t, bytes.Equal(want, got))
			}
		})
	}
	all.Wait()
}

func TestRunningOutOfMemoryIsAnErrorThatPasses(t *testing.T) {
	d := openGPU(t)
	_, err := d.Alloc(2 * d.gpu.Memory)
	require.ErrorIs(t, err, driver.ErrOutOfMemory)
	assert.Equal(t, []byte{1, 2}, contents[byte](t, holding(t, d, []byte{1, 2})))
	assert.EqualValues(t, 2, d.Stats().PeakBytes)
}

func TestMisuseIsAnError(t *testing.T) {
	d := openGPU(t)
	r, k := region(t, d, 1024), firstKernel(t, d, mixing(4))
	require.ErrorContains(t, r.Buffer.Write(1020, make([]byte, 8)), "do not fit")
	require.ErrorContains(t, r.Buffer.Read(-1, make([]byte, 8)), "do not fit")
	_, err := d.Link([]driver.Step{{Kernel: k, In: []driver.Region{r, r}, Out: []driver.Region{region(t, openGPU(t), 16)}}})
	require.ErrorContains(t, err, "another device")

	empty := link(t, d)
	require.NoError(t, empty.Run())
	r.Buffer.Free()
	require.ErrorContains(t, r.Buffer.Write(0, []byte{1}), "freed")
	require.NoError(t, d.Close())
	require.ErrorIs(t, empty.Run(), errClosed)
}
