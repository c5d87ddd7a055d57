package onnx_test

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// collatz returns the numbers after n in its Collatz sequence.
func collatz() *pb.Graph {
	body := graphOf("i go k", "more next next",
		node("rest = Mod k,two"), node("odd = Equal rest,one"),
		node("next = If odd",
			graphAttr("then_branch", graphOf("", "up", node("twice = Mul k,two"), node("sum = Add twice,k"), node("up = Add sum,one"))),
			graphAttr("else_branch", graphOf("", "down", node("down = Div k,two")))),
		node("more = Greater next,one"))
	body.Outputs[2].Type = &pb.Type{Tensor: &pb.TensorType{Element: pb.ElementType_INT64}}
	return graphOf("n", "path", constant("one", scalar(ir.Int64, 1)), constant("two", scalar(ir.Int64, 2)),
		node("start = Greater n,one"), node("last,path = Loop ,start,n", graphAttr("body", body)))
}

func TestALoopMayEndOnItsData(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		session := open(t, dev, parse(t, collatz()))
		for n, want := range map[float64][]float64{1: {}, 4: {2, 1}, 6: {3, 10, 5, 16, 8, 4, 2, 1}} {
			expect(t, session, onnx.Tensors{"n": scalar(ir.Int64, n)}, onnx.Tensors{"path": ints(want...)})
		}
	})
}

// counting adds x to itself as often as count says, and notes each iteration.
func counting(inputs string, nodes ...*pb.Node) *pb.Graph {
	body := graphOf("i go sum", "go next i", node("next = Add sum,x"))
	return graphOf(inputs, "total steps", append(nodes, node("total,steps = Loop count,,x", graphAttr("body", body)))...)
}

func TestLoopsAgreeUnrolledRolledAndOnTheHost(t *testing.T) {
	for _, count := range []int{3, 5000} {
		steps := make([]float64, count)
		for i := range steps {
			steps[i] = float64(i)
		}
		x, n := floats(1, -2), scalar(ir.Int64, float64(count))
		want := onnx.Tensors{"total": floats(float64(count+1), -2*float64(count+1)), "steps": ints(steps...)}
		expect(t, openOnCPU(t, counting("x", constant("count", n))), onnx.Tensors{"x": x}, want)
		expect(t, openOnCPU(t, counting("x count")), onnx.Tensors{"x": x, "count": n}, want)
	}
}

func TestALoopThatEndsOnItsDataCollectsWithinAProgram(t *testing.T) {
	body := graphOf("i go done v", "more longer less i", node("less = Sub v,one"), node("more = Greater less,zero"),
		node("some = SequenceInsert done,v"), node("negated = Neg v"), node("longer = SequenceInsert some,negated"))
	g := graphOf("x most", "last steps items", constant("one", floats(1)), constant("zero", floats(0)), node("begun = SequenceConstruct x"),
		node("all,last,steps = Loop most,,begun,x", graphAttr("body", body)), node("items = ConcatFromSequence all", intAttr("axis", 0)))
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		session := open(t, dev, parse(t, g))
		for _, c := range []struct{ x, most float64 }{{1, 9}, {256, 999}, {257, 999}, {600, 512}, {9, 2}} {
			steps, items := []float64{}, []float64{c.x}
			for v := c.x; v > max(0, c.x-c.most); v-- {
				steps = append(steps, c.x-v)
				items = append(items, v, -v)
			}
			inputs := onnx.Tensors{"x": floats(c.x), "most": scalar(ir.Int64, c.most)}
			expect(t, session, inputs, onnx.Tensors{"last": floats(max(0, c.x-c.most)), "steps": ints(steps...), "items": floats(items...)})
		}
		profile, err := session.Profile(t.Context(), onnx.Tensors{"x": floats(50), "most": scalar(ir.Int64, 99)})
		require.NoError(t, err)
		assert.Regexp(t, `Scan.(up to )?256 steps`, profile.String())
	})
}

func TestCancellingStopsAnEndlessLoop(t *testing.T) {
	for _, outputs := range [][]string{{"total", "steps"}, {"total"}} { // on the host, and on the device
		testdevice.Each(t, func(t *testing.T, dev *device.Device) {
			ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
			defer cancel()
			session := open(t, dev, parse(t, counting("x count"), onnx.Until(outputs...)))
			_, err := session.Run(ctx, onnx.Tensors{"x": floats(1), "count": scalar(ir.Int64, 1<<60)})
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
	}
}

// inOneGraph requires outputs of a session, and of a module, which has no host.
func inOneGraph(t *testing.T, model *onnx.Model, inputs, want onnx.Tensors) {
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		expect(t, open(t, dev, model), inputs, want)
		module := model.Module()
		function, err := graph.Compile(dev, func(in nodes) nodes { return module.Forward(in...) }, untuned)
		require.NoError(t, err)
		defer function.Close()
		var in []tensor.Tensor
		for _, v := range model.Inputs() {
			in = append(in, inputs[v.Name])
		}
		got, err := function.Call(t.Context(), in...)
		require.NoError(t, err)
		for i, v := range model.Outputs() {
			assert.NoError(t, mismatch(array(t, want[v.Name]), array(t, got[i])), v.Name)
		}
	})
}

// roundTrip is [inOneGraph], and requires the same of the model exported again.
func roundTrip(t *testing.T, model *onnx.Model, inputs, want onnx.Tensors) {
	inOneGraph(t, model, inputs, want)
	var config onnx.ExportConfig
	var run onnxtest.Run
	for _, v := range model.Inputs() {
		x := inputs[v.Name]
		config.Inputs = append(config.Inputs, onnx.Value{Name: v.Name, Dtype: x.Dtype(), Shape: x.Shape()})
		run.Inputs = append(run.Inputs, x)
	}
	for _, v := range model.Outputs() {
		config.Outputs = append(config.Outputs, v.Name)
		run.Want = append(run.Want, want[v.Name])
	}
	module, path := model.Module(), filepath.Join(t.TempDir(), "model.onnx")
	require.NoError(t, onnx.Save(path, func(in nodes) nodes { return module.Forward(in...) }, config))
	again, err := onnx.Load(path)
	require.NoError(t, err)
	inOneGraph(t, again, inputs, want)
	t.Run("ONNXRuntime", func(t *testing.T) { onnxtest.CheckRuns(t, path, run) })
}

func TestLoopsAndBranchesOnDataNeedNoHost(t *testing.T) {
	for count, want := range map[float64]float64{-1: 1, 0: 1, 1: 2, 70: 71} {
		roundTrip(t, parse(t, counting("x count"), onnx.Until("total")),
			onnx.Tensors{"x": floats(1), "count": scalar(ir.Int64, count)}, onnx.Tensors{"total": floats(want)})
	}
	roundTrip(t, parse(t, collatz(), onnx.Until("last")), onnx.Tensors{"n": scalar(ir.Int64, 27)}, onnx.Tensors{"last": scalar(ir.Int64, 1)})

	// The count of a loop that ends on its data is an output.
	body := graphOf(
		"i go v k",
		"more half later",
		node("half = Mul v,factor"),
		node("later = Add k,three"),
		node("more = Greater half,factor"),
	)
	halving := graphOf(
		"x",
		"y steps",
		constant("factor", floats(0.5)),
		constant("three", scalar(ir.Int64, 3)),
		constant("most", scalar(ir.Int64, 12)),
		node("y,steps = Loop most,,x,three", graphAttr("body", body)),
	)
	roundTrip(t, parse(t, halving), onnx.Tensors{"x": floats(8)}, onnx.Tensors{"y": floats(0.5), "steps": scalar(ir.Int64, 15)})
	roundTrip(t, parse(t, halving), onnx.Tensors{"x": floats(1 << 20)}, onnx.Tensors{"y": floats(256), "steps": scalar(ir.Int64, 39)})

	// The branch that is not taken must not check its index.
	guarded := graphOf("x at", "y", constant("two", scalar(ir.Int64, 2)), node("inside = Less at,two"), node("y = If inside",
		graphAttr("then_branch", graphOf("", "picked", node("picked = Gather x,at"))),
		graphAttr("else_branch", graphOf("", "sum", node("sum = ReduceSum x", intAttr("keepdims", 0))))))
	for at, want := range map[float64]float64{1: 4, 5: 7} {
		roundTrip(t, parse(t, guarded), onnx.Tensors{"x": floats(3, 4), "at": scalar(ir.Int64, at)}, onnx.Tensors{"y": scalar(ir.Float32, want)})
	}
}

func TestALongScanIsALoop(t *testing.T) {
	const steps = 300_000 // past the limit on nodes
	x, sums := make([]float64, 2*steps), make([]float64, 2*steps)
	for i := range steps {
		x[i], x[steps+i] = 1, 2
		sums[i], sums[steps+i] = float64(steps-i), float64(2*(steps-i))
	}
	for _, d := range []ir.DType{ir.Float32, ir.Int32} {
		model := parse(t, backwardsAlongRows(node("next = Add sum,column")))
		inOneGraph(t, model, onnx.Tensors{"start": tensorOf(d, []int{2}), "x": tensorOf(d, []int{2, steps}, x...)},
			onnx.Tensors{"total": tensorOf(d, []int{2}, steps, 2*steps), "sums": tensorOf(d, []int{2, steps}, sums...)})
	}
}

func TestA16BitLoopRoundsOnlyAtItsEnd(t *testing.T) {
	const count = 3000 // float16 cannot add 1 to 2048
	model := parse(t, counting("x", constant("count", scalar(ir.Int64, count-1))), onnx.Until("total"))
	inOneGraph(t, model, onnx.Tensors{"x": tensorOf(ir.Float16, []int{1}, 1)}, onnx.Tensors{"total": tensorOf(ir.Float16, []int{1}, count)})
}

func TestALoopWhoseShapesChangeIsUnrolled(t *testing.T) {
	body := graphOf("i go all", "go longer", node("longer = Concat all,x", intAttr("axis", 0)))
	g := graphOf("x", "y", constant("count", scalar(ir.Int64, 20)), node("y = Loop count,,x", graphAttr("body", body)))
	inOneGraph(t, parse(t, g), onnx.Tensors{"x": floats(3)}, onnx.Tensors{"y": floats(slices.Repeat([]float64{3}, 21)...)})
}

func TestONNXRuntimeDecidesWhereExportersRelyOnIt(t *testing.T) {
	vector := graphOf("i go", "go i")
	vector.Inputs[0] = typed("i", 1)
	for name, c := range map[string]struct {
		nodes []*pb.Node
		want  tensor.Tensor
	}{
		"unbind drops the axis": {[]*pb.Node{
			constant("one", scalar(ir.Int64, 1)), node("items = SplitToSequence x,one", intAttr("keepdims", 0)), node("y = SequenceAt items,one"),
		}, scalar(ir.Float32, 2)},
		"the largest end is the start too": {[]*pb.Node{
			constant("back", ints(-1)), constant("end", ints(math.MaxInt32)), node("y = Slice x,back,end,,back"),
		}, floats(3, 2, 1)},
		"a body ends a counted loop": {[]*pb.Node{
			constant("count", scalar(ir.Int64, 5)), constant("one", scalar(ir.Int64, 1)),
			node("y = Loop count", graphAttr("body", graphOf("i go", "more i", node("more = Less i,one")))),
		}, ints(0, 1)},
		"a counter may be a vector": {[]*pb.Node{
			constant("count", scalar(ir.Int64, 2)), node("y = Loop count", graphAttr("body", vector)),
		}, tensorOf(ir.Int64, []int{2, 1}, 0, 1)},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, openOnCPU(t, graphOf("x", "y", c.nodes...)), onnx.Tensors{"x": floats(1, 2, 3)}, onnx.Tensors{"y": c.want})
		})
	}
}

// backwardsAlongRows scans the columns of x from the last.
func backwardsAlongRows(body ...*pb.Node) *pb.Graph {
	list := func(name string, v int64) *pb.Attribute {
		return &pb.Attribute{Name: name, Kind: pb.Attribute_INTS, Ints: []int64{v}}
	}
	return graphOf("start x", "total sums", node("total,sums = Scan start,x",
		graphAttr("body", graphOf("sum column", "next next", body...)), intAttr("num_scan_inputs", 1),
		list("scan_input_axes", -1), list("scan_input_directions", 1), list("scan_output_axes", 1), list("scan_output_directions", 1)))
}

func TestScanFollowsAxesAndDirections(t *testing.T) {
	// Counting what is not zero in each column sends the second body to the host.
	for _, extra := range [][]*pb.Node{
		{node("next = Add sum,column")},
		{node("where = NonZero column"), node("flat = Squeeze where"), node("same = Gather column,flat"), node("next = Add sum,same")},
	} {
		g := backwardsAlongRows(extra...)
		expect(t, openOnCPU(t, g),
			onnx.Tensors{"start": floats(0, 100), "x": tensorOf(ir.Float32, []int{2, 3}, 1, 2, 3, 4, 5, 6)},
			onnx.Tensors{"total": floats(6, 115), "sums": tensorOf(ir.Float32, []int{2, 3}, 6, 5, 3, 115, 111, 106)})
	}
}

func TestSequencesPassThroughALoop(t *testing.T) {
	body := graphOf(
		"i go done",
		"go longer",
		node("item = SequenceAt parts,i"),
		node("negated = Neg item"),
		node("longer = SequenceInsert done,negated,zero"),
	)
	g := graphOf("x count", "y", constant("zero", scalar(ir.Int64, 0)), node("parts = SplitToSequence x"), node("empty = SequenceEmpty"),
		node("all = Loop count,,empty", graphAttr("body", body)), node("y = ConcatFromSequence all", intAttr("axis", 0)))
	expect(t, openOnCPU(t, g), onnx.Tensors{"x": floats(1, 2, 3, 4), "count": scalar(ir.Int64, 3)}, onnx.Tensors{"y": floats(-3, -2, -1)})
}

func TestALoopThatSlicesAndAppendsIsCompiledOnce(t *testing.T) {
	body := graphOf("i go done", "go longer", node("start = Mul i,two"), node("end = Add start,two"),
		node("pair = Slice x,start,end"), node("sum = MatMul pair,ones"), node("longer = SequenceInsert done,sum"))
	g := graphOf(
		"x count",
		"y",
		constant("two", ints(2)),
		constant("ones", tensorOf(ir.Float32, []int{2, 1}, 1, 1)),
		node("empty = SequenceEmpty"),
		node("all = Loop count,,empty", graphAttr("body", body)),
		node("y = ConcatFromSequence all", intAttr("axis", 0)),
	)
	const count = 300
	x, want := make([]float64, 2*count), make([]float64, count)
	for i := range x {
		x[i] = float64(i)
		want[i/2] += x[i]
	}
	session, inputs := openOnCPU(t, g), onnx.Tensors{"x": floats(x...), "count": scalar(ir.Int64, count)}
	expect(t, session, inputs, onnx.Tensors{"y": floats(want...)})
	programs, err := session.Reports(t.Context(), inputs)
	require.NoError(t, err)
	assert.Len(t, programs, 1)
}

func TestALoopOverRowsDoesNotCopyThemAll(t *testing.T) {
	const rows, width = 100, 1400
	body := graphOf("i go", "go doubled", node("row = Gather x,i"), node("doubled = Add row,row"))
	session := openOnCPU(t, graphOf("x count", "y", node("y = Loop count", graphAttr("body", body))))
	x, want := make([]float64, rows*width), make([]float64, rows*width)
	for i := range x {
		x[i], want[i] = float64(i), float64(2*i)
	}
	inputs := onnx.Tensors{"x": tensorOf(ir.Float32, []int{rows, width}, x...), "count": scalar(ir.Int64, rows)}
	expect(t, session, inputs, onnx.Tensors{"y": tensorOf(ir.Float32, []int{rows, width}, want...)})
	programs, err := session.Reports(t.Context(), inputs)
	require.NoError(t, err)
	require.Len(t, programs, 1)
	assert.Less(t, programs[0].Inputs, 4*rows*width)

	inputs["count"] = scalar(ir.Int64, rows+1)
	_, err = session.Run(t.Context(), inputs)
	assert.ErrorContains(t, err, "index 100 is out of range")
}

func TestShapesMayFollowFromData(t *testing.T) {
	g := graphOf("x", "kept head", constant("zero", floats(0)), constant("start", ints(0)),
		node("doubled = Add x,x"), node("positive = Greater x,zero"), node("kept = Compress doubled,positive"),
		node("largest = ReduceMax x"), node("end = Cast largest", intAttr("to", 7)), node("head = Slice doubled,start,end"))
	testdevice.Each(t, func(t *testing.T, dev *device.Device) {
		session := open(t, dev, parse(t, g))
		for range 2 {
			expect(t, session, onnx.Tensors{"x": floats(2, -1, 1)}, onnx.Tensors{"kept": floats(4, 2), "head": floats(4, -2)})
			expect(t, session, onnx.Tensors{"x": floats(-3, 1, -5)}, onnx.Tensors{"kept": floats(2), "head": floats(-6)})
			expect(t, session, onnx.Tensors{"x": floats(0, 0, 0)}, onnx.Tensors{"kept": floats(), "head": floats()})
		}
	})
}

// perClass filters each of x's rows and then doubles it, as a detector does with
// each class.
func perClass(classes int) *pb.Graph {
	g, all := graphOf("x", "y", constant("zero", floats(0))), ""
	for class := range classes {
		g.Nodes = append(g.Nodes, constant(fmt.Sprint("class", class), scalar(ir.Int64, float64(class))))
		for _, text := range []string{"row# = Gather x,class#", "found# = Greater row#,zero", "kept# = Compress row#,found#", "twice# = Add kept#,kept#"} {
			g.Nodes = append(g.Nodes, node(strings.ReplaceAll(text, "#", strconv.Itoa(class))))
		}
		all += fmt.Sprint(",twice", class)
	}
	g.Nodes = append(g.Nodes, node("y = Concat "+all[1:], intAttr("axis", 0)))
	return g
}

func TestManyStagesStayCompiled(t *testing.T) {
	const classes, width = 150, 100
	session, x := openOnCPU(t, perClass(classes)), slices.Repeat([]float64{1}, classes*width)
	allocations := func() uint64 {
		var before, after runtime.MemStats
		kept := slices.Repeat([]float64{2}, len(slices.DeleteFunc(slices.Clone(x), func(v float64) bool { return v < 0 })))
		inputs, want := onnx.Tensors{"x": tensorOf(ir.Float32, []int{classes, width}, x...)}, onnx.Tensors{"y": floats(kept...)}
		runtime.ReadMemStats(&before)
		expect(t, session, inputs, want)
		runtime.ReadMemStats(&after)
		return after.Mallocs - before.Mallocs
	}
	compiling := allocations()
	assert.Less(t, allocations(), compiling/10, "the same sizes")
	x[0] = -1
	assert.Less(t, allocations(), compiling*3/4, "a new size in the first class")
}

func TestAPinnedInputIsNotRemembered(t *testing.T) {
	session, x := openOnCPU(t, graphOf("x shape", "y shape", node("y = Reshape x,shape"))), floats(1, 2, 3, 4)
	shape := ints(1, 4)
	for _, want := range [][]int{{1, 4}, {2, 2}, {1, 4}} {
		copy(shape.Data().([]int64), []int64{int64(want[0]), int64(want[1])}) // the caller reuses its memory
		got, err := session.Run(t.Context(), onnx.Tensors{"x": x, "shape": shape})
		require.NoError(t, err)
		assert.Equal(t, tensor.Shape(want), got["y"].Shape())
		assert.Equal(t, shape.Data(), got["shape"].Data())
		clear(got["shape"].Data().([]int64)) // and owns the outputs
	}
}

func TestAStreamKeepsItsOwnState(t *testing.T) {
	stream, err := openOnCPU(
		t,
		graphOf("x sum", "next", node("next = Add x,sum")),
	).NewStream(
		onnx.State{Input: "sum", Output: "next", Initial: floats(0, 10)},
	)
	require.NoError(t, err)
	for range 2 {
		for step := range 3 {
			out, err := stream.Step(t.Context(), onnx.Tensors{"x": floats(1, 1)})
			require.NoError(t, err)
			assert.Equal(t, []float32{float32(step + 1), float32(step + 11)}, out["next"].Data())
			clear(out["next"].Data().([]float32))
		}
		stream.Reset()
	}
}
