package ops_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

// counted scans a cell with a second state that counts down. Its inputs are x [steps, batch, 3],
// the first h [batch, 3], two weights [3, 3], the first counts [batch], and lengths or nil.
func counted(reverse bool, until func(states nodes) node) func(in nodes) nodes {
	return func(in nodes) nodes {
		step := func(states, inputs nodes) (next, outputs nodes) {
			h := ops.Tanh(ops.Add(ops.MatMul(states[0], in[2]), ops.MatMul(inputs[0], in[3])))
			return nodes{h, ops.Shift(states[1], -1)}, nodes{ops.Mul(h, states[0]), ops.Sum(h, 1)}
		}
		options := ops.ScanOptions{Lengths: in[5], Reverse: reverse, Until: until}
		result := ops.ScanWith(step, options, nodes{in[1], in[4]}, in[0])
		if until == nil {
			return slices.Concat(result.Last, result.Outputs)
		}
		return slices.Concat(result.Last, result.Outputs, nodes{result.Steps})
	}
}

// torchCounted takes each row by itself, and only its own steps. It is given whether to
// reverse, an expression for whether a row stops, and one for any further results.
const torchCounted = `
steps, batch = x[0].shape[:2]
y, sums = 0 * x[0] + 0 * x[2].sum() + 0 * x[3].sum(), 0 * x[0].sum(2)
last, left, ran = [], x[4].clone(), torch.zeros(batch).long()
for row in range(batch):
	h, times = x[1][row], range(steps if x[5] is None else x[5][row])
	for t in reversed(times) if "%t" == "true" else times:
		old, h = h, (h @ x[2] + x[0][t, row] @ x[3]).tanh()
		y[t, row], sums[t, row] = h * old, h.sum()
		left[row] -= 1
		ran[row] += 1
		if %s:
			break
	last.append(h)
return [torch.stack(last), left, y, sums, %s]`

func rowIsDone(states nodes) node { return ops.LessEqual(states[1], ops.Full(states[1], 0)) }
func oneIsDone(states nodes) node { return ops.Max(rowIsDone(states)) }

func TestScanWith(t *testing.T) {
	inputs := func(steps int, counts, lengths modeltest.Input) []modeltest.Input {
		return []modeltest.Input{floats(steps, 4, 3), floats(4, 3), floats(3, 3), floats(3, 3), counts, lengths}
	}
	var whole modeltest.Input
	counts, ragged := lengths(3, 1, 2, 9), lengths(2, 0, 5, 4)
	var cases []modeltest.Case
	for _, reverse := range []bool{false, true} {
		add := func(name string, until func(nodes) node, stop, more string, in []modeltest.Input) modeltest.Case {
			torch := fmt.Sprintf(torchCounted, reverse, stop, more)
			return modeltest.New(fmt.Sprint(name, "/reverse=", reverse), counted(reverse, until), torch, in...)
		}
		const ownCount, leastCount = "left[row] <= 0", "ran[row] >= x[4].min()"
		cases = append(cases,
			add("whole", nil, "False", "", inputs(5, counts, whole)),
			add("lengths", nil, "False", "", inputs(5, counts, ragged)).AlsoMixed(),
			add("all-empty", nil, "False", "", inputs(2, counts, lengths(0, 0, 0, 0).As(ir.Int64))),
			add("no-steps", rowIsDone, ownCount, "ran", inputs(0, counts, lengths(0, 0, 0, 0))),
			add("until-one", oneIsDone, leastCount, "ran[0]", inputs(5, lengths(4, 3, 5, 9), whole)),
			add("until-never", oneIsDone, leastCount, "ran[0]", inputs(3, lengths(4, 7, 5, 9), whole)),
			add("until-one-step", rowIsDone, ownCount, "ran", inputs(1, counts, whole)),
			add("until-each", rowIsDone, ownCount, "ran", inputs(6, lengths(3, 1, 2, 4), whole)).AlsoMixed(),
			add("until-with-lengths", rowIsDone, ownCount, "ran", inputs(6, counts, ragged)),
		)
	}
	power := func(x node) node {
		step := func(states, _ nodes) (next, outputs nodes) { return nodes{ops.Mul(states[0], x)}, states }
		return ops.ScanWith(step, ops.ScanOptions{Steps: 4}, nodes{x}).Outputs[0]
	}
	cases = append(cases, modeltest.New("steps", power, "torch.stack([x[0] ** n for n in range(1, 5)])", floats(3)))
	pytorch.Check(t, cases...)
}

func TestTwoScansAreABidirectionalLayer(t *testing.T) {
	layer := func(x, lengths, weights node) node {
		var halves nodes
		for direction := range 2 {
			own := ops.Split(ops.Index(weights, 0, direction), 0, 2)
			step := func(states, inputs nodes) (next, outputs nodes) {
				next = nodes{ops.Tanh(ops.Add(ops.Linear(inputs[0], own[0], nil), ops.Linear(states[0], own[1], nil)))}
				return next, next
			}
			options := ops.ScanOptions{Lengths: lengths, Reverse: direction == 1}
			halves = append(halves, ops.ScanWith(step, options, nodes{ops.Full(x, 0, 3, 2)}, x).Outputs[0])
		}
		return ops.Concat(2, halves...)
	}
	pytorch.Check(t, modeltest.New("packed", func(in nodes) nodes { return nodes{layer(in[0], in[1], in[2])} }, `
rnn = torch.nn.RNN(2, 2, bias=False, bidirectional=True)
weights = dict(zip(dict(rnn.named_parameters()), x[2].reshape(4, 2, 2)))
packed = torch.nn.utils.rnn.pack_padded_sequence(x[0], x[1], enforce_sorted=False)
return [torch.nn.utils.rnn.pad_packed_sequence(torch.func.functional_call(rnn, weights, (packed,))[0])[0]]`,
		floats(4, 3, 2), lengths(2, 4, 1), floats(2, 4, 2)))
}

// The cell's slope is infinite at 0, and its table has no row -1.
func TestPaddingIsNeverRead(t *testing.T) {
	const steps, batch = 3, 3
	model := func(in nodes) nodes {
		x, tokens, table, lengths := in[0], in[1], in[2], in[3]
		step := func(states, inputs nodes) (next, outputs nodes) {
			scale := ops.Cast(ops.Shift(inputs[2], 1), x.Dtype())
			driven := ops.Log(ops.Mul(inputs[0], ops.Embedding(table, inputs[1])))
			next = nodes{ops.Tanh(ops.Add(ops.Mul(states[0], scale), driven))}
			return next, next
		}
		var results nodes
		for _, reverse := range []bool{false, true} {
			options := ops.ScanOptions{Lengths: lengths, Reverse: reverse}
			r := ops.ScanWith(step, options, nodes{ops.Full(x, 0.5, batch, 1)}, x, tokens, ops.Range(x.Graph(), steps))
			loss := ops.Add(ops.Sum(r.Last[0]), ops.Sum(r.Outputs[0]))
			results = slices.Concat(results, r.Last, r.Outputs, graph.Grad(loss, x, table))
		}
		return results
	}
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		f := modeltest.Compile(t, d, model, graph.Config{})
		for _, rows := range [][]float64{{0, 3, 1}, {0, 0, 0}} {
			clean := modeltest.Draw(
				"padded",
				floats(steps, batch, 1).Within(1, 2),
				ints(2, steps, batch),
				floats(2, 1).Within(1, 2),
				lengths(rows...),
			)
			want := modeltest.Call(t, f, clean...)
			for _, padding := range []float64{nan, inf, 0} {
				for i := range steps * batch {
					if i/batch >= int(rows[i%batch]) {
						clean[0].SetFloat(i, padding)
						clean[1].SetFloat(i, -1)
					}
				}
				for i, got := range modeltest.Call(t, f, clean...) {
					assert.False(t, slices.ContainsFunc(got.Floats(), math.IsNaN), "result %d with %v", i, padding)
					assert.Equal(t, want[i].Floats(), got.Floats(), "result %d with %v", i, padding)
				}
			}
		}
	})
}

func TestDropoutWithinLimits(t *testing.T) {
	const steps, width = 6, 512
	for name, options := range map[string]func(counts node) ops.ScanOptions{
		"lengths": func(counts node) ops.ScanOptions { return ops.ScanOptions{Lengths: counts, Reverse: true} },
		"until":   func(node) ops.ScanOptions { return ops.ScanOptions{Until: rowIsDone} },
	} {
		model := func(in nodes) nodes {
			x, counts := in[0], in[1]
			graph.SetTraining(x.Graph(), true)
			step := func(states, inputs nodes) (next, outputs nodes) {
				kept := ops.Dropout(inputs[0], 0.5)
				return nodes{ops.Add(states[0], kept), ops.Shift(states[1], -1)}, nodes{kept}
			}
			r := ops.ScanWith(step, options(counts), nodes{ops.Full(x, 0, 2, width), counts}, x)
			return nodes{r.Outputs[0], graph.Grad(ops.Sum(r.Last[0]), x)[0]}
		}
		t.Run(name, func(t *testing.T) {
			testdevice.Each(t, func(t *testing.T, d *device.Device) {
				counts := []float64{4, 2}
				f := modeltest.Compile(t, d, model, graph.Config{})
				in := modeltest.Draw("ones", floats(steps, 2, width).Within(1, 1), lengths(counts...))
				masks := map[string]bool{}
				for range 2 {
					out := modeltest.Call(t, f, in...)
					assert.Equal(t, out[0].Floats(), out[1].Floats(), "the gradient has the same mask")
					for i, row := range slices.Collect(slices.Chunk(out[0].Floats(), width)) {
						masks[fmt.Sprint(row)] = true
						if i/2 >= int(counts[i%2]) {
							assert.Zero(t, slices.Max(row))
							continue
						}
						kept := slices.DeleteFunc(row, func(v float64) bool { return v != 2 })
						assert.InDelta(t, width/2, len(kept), width/8)
					}
				}
				assert.Len(t, masks, 2*(4+2)+1, "a mask for each step of each row of each call, and the zeros")
			})
		})
	}
}

func openFake(t *testing.T) (*device.Device, *fakedevice.Device) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	fake := fakedevice.New()
	return testdevice.Of(t, fake), fake
}

var untuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}

func TestScansWithLengthsFuse(t *testing.T) {
	fake, _ := openFake(t)
	checkLengthsFuse(t, fake)
	testdevice.Each(t, checkLengthsFuse)
}

func checkLengthsFuse(t *testing.T, d *device.Device) {
	onlyFused := graph.Config{Tuning: autotune.Config{Mode: autotune.Off, Deny: []string{"composed"}}}
	for _, reverse := range []bool{false, true} {
		model := func(in nodes) nodes {
			out := counted(reverse, nil)(in)
			return append(out, graph.Grad(ops.Add(ops.Sum(out[0]), ops.Sum(out[2])), in[:4]...)...)
		}
		in := modeltest.Draw("in", floats(5, 4, 3), floats(4, 3), floats(3, 3), floats(3, 3), lengths(3, 1, 2, 9), lengths(2, 0, 5, 4))
		f := modeltest.Compile(t, d, model, onlyFused)
		modeltest.Agree(t, modeltest.Call(t, f, in...), modeltest.Exact(t, model, in...), 1e-5, "fused")
		prepared, err := f.Prepare(t.Context(), modeltest.Tensors(in...)...)
		require.NoError(t, err)
		report, err := prepared.Report()
		prepared.Close()
		require.NoError(t, err)
		fused, unfused := 2, 0 // the scan and its gradient
		if testdevice.IsBeforeAmpere(d) {
			fused, unfused = 0, 2
		}
		assert.Len(t, report.Unfused, unfused)
		assert.Equal(t, fused, strings.Count(report.String(), "FusedScan[5 steps, 4 rows, 1 product"), report)
	}
}

func TestScansThatStopFuse(t *testing.T) { testdevice.Each(t, checkStopsFuse) }

func checkStopsFuse(t *testing.T, d *device.Device) {
	if testdevice.IsOpenCL(d) {
		t.Skip("it has no such kernel")
	}
	firstIsDone := func(states nodes) node { return ops.Less(ops.Index(states[1], 0, 0), ops.Full(states[1], 1)) }
	var whole modeltest.Input
	for name, c := range map[string]struct {
		until           func(nodes) node
		batch           int
		counts, lengths modeltest.Input
	}{
		"each":         {rowIsDone, 4, lengths(3, 1, 2, 4), whole},
		"out of steps": {rowIsDone, 4, lengths(3, 1, 2, 9), whole},
		"with lengths": {rowIsDone, 4, lengths(3, 1, 2, 9), lengths(2, 0, 5, 4)},
		"never begins": {rowIsDone, 4, lengths(3, 1, 2, 9), lengths(0, 0, 0, 0)},
		"one row":      {firstIsDone, 1, lengths(3), whole},
	} {
		// The wide one has its units shared among the cores or the blocks, and is large enough to be tuned.
		for _, width := range []int{3, 256} {
			t.Run(fmt.Sprint(name, "/", width), func(t *testing.T) {
				model := func(in nodes) nodes {
					scale := 1 / math.Sqrt(float64(width))
					in = append(slices.Clone(in), nil) // for absent lengths
					in[2] = ops.Scale(in[2], scale)
					in[3] = ops.Scale(in[3], scale)
					return counted(width == 3, c.until)(in)
				}
				square := floats(width, width)
				in := modeltest.Draw("in", floats(6, c.batch, width), floats(c.batch, width), square, square, c.counts, c.lengths)
				want := modeltest.Exact(t, model, in...)
				fits := width == 3 || testdevice.IsCPU(d) || testdevice.HasClusters(d)
				fuses := fits && !testdevice.IsBeforeAmpere(d)
				for _, tuning := range []autotune.Config{untuned.Tuning, {CacheDir: t.TempDir()}} {
					f := modeltest.Compile(t, d, model, graph.Config{Tuning: tuning})
					modeltest.Agree(t, modeltest.Call(t, f, in...), want, 1e-4, "fused")
					prepared, err := f.Prepare(t.Context(), modeltest.Tensors(in...)...)
					require.NoError(t, err)
					report, err := prepared.Report()
					prepared.Close()
					require.NoError(t, err)
					assert.Equal(t, fuses, strings.Contains(report.String(), ", stops]"), report)
					assert.NotContains(t, report.String(), "faulty")
				}
			})
		}
	}
}

func TestAStoppedScanRunsNoMoreKernels(t *testing.T) {
	d, fake := openFake(t)
	kernelsFor := func(most int, count float64) int {
		f := modeltest.Compile(t, d, func(in nodes) nodes {
			step := func(states, _ nodes) (next, outputs nodes) {
				h := ops.MatMul(states[0], ops.Embedding(in[0], states[1]))
				return nodes{h, ops.Shift(states[1], -1)}, nodes{h}
			}
			r := ops.ScanWith(step, ops.ScanOptions{Steps: most, Until: rowIsDone}, nodes{ops.Full(in[0], 1, 2, 2), in[1]})
			return nodes{r.Steps, r.Outputs[0], graph.Grad(ops.Sum(r.Outputs[0]), in[0])[0]}
		}, untuned)
		in := modeltest.Draw("in", floats(8, 2), lengths(count, count))
		modeltest.Call(t, f, in...)
		before := fake.Count(fakedevice.Runs)
		assert.Equal(t, []float64{count, count}, modeltest.Call(t, f, in...)[0].Floats())
		return fake.Count(fakedevice.Runs) - before
	}
	assert.Equal(t, kernelsFor(10, 3), kernelsFor(500, 3))
	assert.Less(t, kernelsFor(500, 3), kernelsFor(500, 4))
}

func TestAssignmentsEndWithTheScan(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		total := nn.NewModule(1).State("total", nn.Constant(0), 1)
		f := modeltest.Compile(t, d, func(x node) node {
			step := func(_, inputs nodes) (next, outputs nodes) {
				total.Assign(ops.Add(total.Latest(x.Graph()), inputs[0]))
				return inputs, nil
			}
			negative := func(states nodes) node { return ops.Less(states[0], ops.Full(x, 0)) }
			return ops.ScanWith(step, ops.ScanOptions{Until: negative}, nodes{ops.Full(x, 0)}, x).Steps
		}, graph.Config{})
		assert.Equal(t, []float64{3}, modeltest.Call(t, f, modeltest.Draw("x", vector(8, 4, -1, 100, 200))...)[0].Floats())
		assert.Equal(t, []float64{11}, modeltest.Values(t, total)[0].Floats())
	})
}

func TestMistakesInAScansOptions(t *testing.T) {
	x := floats(3, 2, 4)
	sum := func(states, inputs nodes) (next, outputs nodes) { return nodes{ops.Add(states[0], inputs[0])}, nil }
	last := func(step ops.Step, options ops.ScanOptions, x node) node {
		return ops.ScanWith(step, options, nodes{ops.Index(x, 0, 0)}, x).Last[0]
	}
	ragged := func(step ops.Step) func(x, lengths node) node {
		return func(x, lengths node) node { return last(step, ops.ScanOptions{Lengths: lengths}, x) }
	}
	until := func(done func(states nodes) node) func(x node) node {
		return func(x node) node { return last(sum, ops.ScanOptions{Until: done}, x) }
	}
	anyFinite := func(states nodes) node { return ops.Max(ops.IsFinite(states[0])) }
	total := nn.NewModule(1).State("total", nn.Constant(0), 2, 4)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Refused(t, d,
			modeltest.Wrong("sequence length 4 is out of range: want 0 to 3", ragged(sum), x, lengths(1, 4)),
			modeltest.Wrong("sequence length -1 is out of range", ragged(sum), x, lengths(-1, 3)),
			modeltest.Wrong("sequence length 4294967297 is out of range", ragged(sum), x, vector(1<<32+1, 1).As(ir.Int64)),
			modeltest.Wrong("sequence length 5 is out of range", func(x, n node) node { return ragged(sum)(x, ops.Shift(n, 2)) }, x, lengths(1, 3)),
		)
	})
	modeltest.Refused(
		t,
		testdevice.Open(t, "cpu"),
		modeltest.Wrong("want a vector of integers", ragged(sum), x, floats(2)),
		modeltest.Wrong("sequence 0 is float32[3,2,4], want the 3 rows as its second axis", ragged(sum), x, lengths(1, 1, 1)),
		modeltest.Wrong("output 0 is float32[4], want the 2 rows as its first axis", ragged(func(states, _ nodes) (next, outputs nodes) {
			return states, nodes{ops.Sum(states[0], 0)}
		}), x, lengths(1, 1)),
		modeltest.Wrong("state 0 after a step", ragged(func(states, _ nodes) (next, outputs nodes) {
			return nodes{ops.Slice(states[0], 1, 0, 1)}, nil
		}), x, lengths(1, 1)),
		modeltest.Wrong(`assigns the parameter "total"`, ragged(func(states, _ nodes) (next, outputs nodes) {
			total.Assign(states[0])
			return states, nil
		}), x, lengths(1, 1)),
		modeltest.Wrong("want one for each of the 2 lengths", func(x, lengths node) node {
			return last(sum, ops.ScanOptions{Lengths: lengths, Until: anyFinite}, x)
		}, x, lengths(1, 1)),
		modeltest.Wrong("the condition is bool[2,4]", until(func(states nodes) node { return ops.IsFinite(states[0]) }), x),
		modeltest.Wrong("the condition is float32", until(func(states nodes) node { return ops.Sum(states[0]) }), x),
		modeltest.Wrong(
			"state 0 is float32[2,4], want the 4 rows",
			until(func(states nodes) node { return ops.Max(ops.IsFinite(states[0]), 0) }),
			x,
		),
		modeltest.Wrong("Until returns nil", until(func(nodes) node { return nil }), x),
		modeltest.Wrong("the step is nil", func(x node) node { return last(nil, ops.ScanOptions{}, x) }, x),
		modeltest.Wrong("Steps is 5, but the sequences have 3", func(x node) node { return last(sum, ops.ScanOptions{Steps: 5}, x) }, x),
		modeltest.Wrong("and Steps is -1", func(x node) node { return ops.ScanWith(sum, ops.ScanOptions{Steps: -1}, nodes{x}).Last[0] }, x),
		modeltest.Wrong("no state or sequence", func(node) node { return ops.ScanWith(sum, ops.ScanOptions{Steps: 2}, nil).Outputs[0] }, x),
		modeltest.Wrong("complex64 are not supported", func(x node) node {
			return last(sum, ops.ScanOptions{Lengths: ops.Cast(x, tensor.Complex64)}, x)
		}, x),
	)
}

func TestTheReportSaysWhyAScanIsNotFused(t *testing.T) {
	d, _ := openFake(t)
	scanOf := func(options ops.ScanOptions, update func(h node) node) func(x node) node {
		return func(x node) node {
			step := func(states, inputs nodes) (next, outputs nodes) {
				next = nodes{ops.Tanh(ops.Add(update(states[0]), inputs[0]))}
				return next, nodes{ops.MatMul(next[0], ops.Transpose(ops.Index(x, 0, 0)))}
			}
			return ops.ScanWith(step, options, nodes{ops.Index(x, 0, 0)}, x).Outputs[0]
		}
	}
	sorted := func(h node) node {
		values, _ := ops.Sort(h, 1)
		return values
	}
	finite := func(states nodes) node { return ops.Max(ops.IsFinite(states[0])) }
	composed := graph.Config{Tuning: autotune.Config{Mode: autotune.Off, Force: []string{"composed"}}}
	for _, c := range []struct {
		reason, profiled string
		model            func(x node) node
		config           graph.Config
	}{
		{"no recurrent kernel holds a ArgSort", "Scan(5 steps × ", scanOf(ops.ScanOptions{}, sorted), untuned},
		{"it stops on a condition", "Scan(up to 5 steps × ", scanOf(ops.ScanOptions{Until: finite}, ops.Neg), untuned},
		{"reference was refused: another is forced", "FusedScan[5 steps", scanOf(ops.ScanOptions{}, ops.Neg), composed},
	} {
		f := modeltest.Compile(t, d, c.model, c.config)
		prepared, err := f.Prepare(t.Context(), modeltest.Tensors(modeltest.Draw("x", floats(5, 2, 3))...)...)
		require.NoError(t, err)
		report, err := prepared.Report()
		require.NoError(t, err)
		profile, err := prepared.Profile(t.Context())
		require.NoError(t, err)
		prepared.Close()

		at := slices.IndexFunc(profile, func(k graph.Timing) bool { return strings.HasPrefix(k.Op, c.profiled) })
		require.GreaterOrEqual(t, at, 0, profile)
		require.Len(t, report.Unfused, 1, report)
		assert.Contains(t, report.Unfused[0], profile[at].Site+": a scan of 5 steps is not fused: "+c.reason)
		assert.Equal(t, profile[at].Kernel == "loop", at+1 < len(profile) && profile[at+1].Depth == 1, "a loop's kernels follow it")
		product := slices.IndexFunc(profile, func(k graph.Timing) bool { return strings.HasPrefix(k.Op, "MatMul") })
		if product >= 0 {
			assert.NotEqual(t, profile[product].Site, profile[at].Site, "the scan has its own line")
		}
	}
}

func TestAScanThatStopsMayLieWithinAnother(t *testing.T) {
	within := func(each loop) func(in nodes) nodes {
		return func(in nodes) nodes {
			last := each(func(state, x node) node {
				inner := nodes{in[0], ops.Add(state, x), in[1], in[1], in[2], in[3]}
				return counted(true, rowIsDone)(inner)[0]
			}, ops.Index(in[0], 0, 0), in[0])
			return append(graph.Grad(ops.Sum(last), in[0], in[1]), last)
		}
	}
	in := modeltest.Draw("in", floats(4, 2, 3), floats(3, 3), lengths(2, 9), lengths(4, 3))
	want := modeltest.Exact(t, within(unrolled), in...)
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		modeltest.Agree(t, modeltest.Call(t, modeltest.Compile(t, d, within(scanned), graph.Config{}), in...), want, 1e-4, "nested")
	})
}

// The state is too large to save at every step, so the gradient's scans are in chunks.
func TestAScanInChunksIsReportedAsTheUserWroteIt(t *testing.T) {
	d, _ := openFake(t)
	f := modeltest.Compile(t, d, func(x node) node {
		step := func(states, inputs nodes) (next, outputs nodes) {
			h := ops.Mul(ops.Shift(states[0], 1), ops.Sigmoid(inputs[0]))
			return nodes{h}, nodes{ops.Sum(ops.Square(h), 1)}
		}
		_, outputs := ops.Scan(step, nodes{ops.Full(x, 0, 4096, 64)}, x)
		return graph.Grad(ops.Sum(ops.Square(outputs[0])), x)[0]
	}, untuned)
	prepared, err := f.Prepare(t.Context(), tensor.Ones(tensor.Float32, 64, 4096, 1))
	require.NoError(t, err)
	defer prepared.Close()
	report, err := prepared.Report()
	require.NoError(t, err)
	assert.Empty(t, report.Unfused)
	sites := map[string]bool{}
	for _, choice := range report.Choices {
		if strings.HasPrefix(choice.Op, "FusedScan[16 steps") {
			sites[choice.Site] = true
		}
	}
	assert.Len(t, sites, 1, report)
}
