package cudnn

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Search holds the engines that the library proposes for a convolution.
type Search struct {
	// Heuristic is ranked by likely speed. Fallback is the library's list of
	// those that take nearly anything, without repeats.
	Heuristic, Fallback []Engine

	scope scope
}

// Engine is a kernel with the settings of its knobs.
type Engine struct {
	// Name holds the engine's index and knobs, which mean the same wherever the
	// library's version does: "eng23-k2=1-k13=0".
	Name  string
	Notes driver.Notes
	// Compiles says that each process must compile the kernel anew.
	Compiles bool

	keepsNaN bool // through a ReLU
	mixes    bool // the windows of neighbouring results
	config   descriptor
}

// Search asks the heuristics about a convolution. One that the library cannot
// express has no engines.
func (h Handle) Search(c Conv) (*Search, error) {
	const modeFallback, modeA = 2, 3
	found := &Search{}
	s := &found.scope
	graph := s.describe(kindGraph, with(graphHandle, typeHandle, h), with(graphOps, typeDescriptor, c.operations(s)...))
	if errors.Is(s.err, driver.ErrDeclined) {
		return found, nil
	}
	found.Heuristic = s.engines(graph, modeA, c)
	found.Fallback = slices.DeleteFunc(s.engines(graph, modeFallback, c), func(e Engine) bool {
		return slices.ContainsFunc(found.Heuristic, func(other Engine) bool { return other.Name == e.Name })
	})
	if s.err != nil {
		found.Destroy()
		return nil, s.err
	}
	return found, nil
}

// Destroy frees the engines, after their plans.
func (s *Search) Destroy() { s.scope.destroy() }

func (s *scope) engines(graph descriptor, mode int32, c Conv) []Engine {
	heuristic := s.describe(kindHeuristic, with(heuristicGraph, typeDescriptor, graph), with(heuristicMode, typeHeuristicMode, mode))
	configs := s.children(heuristic, heuristicResults, kindEngineConfig)
	if errors.Is(s.err, driver.ErrDeclined) {
		s.err = nil
		return nil
	}
	var engines []Engine
	for _, config := range configs {
		e, err := inspect(config, c)
		repeated := slices.ContainsFunc(engines, func(other Engine) bool { return other.Name == e.Name })
		if err == nil && !repeated && e.suits(c) {
			engines = append(engines, e)
		}
	}
	return engines
}

// suits reports whether the engine keeps what c promises about values that are
// huge or not finite.
func (e Engine) suits(c Conv) bool {
	if c.ReLU && !e.keepsNaN {
		return false
	}
	return !e.mixes || !c.Sequential()
}

func inspect(config descriptor, c Conv) (Engine, error) {
	const room, runtimeCompilation = 32, 0
	s := &scope{}
	defer s.destroy()
	engine := s.blank(kindEngine)
	get(s, config, configEngine, typeDescriptor, []descriptor{engine})
	index := getOne[int](s, engine, engineIndex, typeInt64)
	e := Engine{Name: fmt.Sprint("eng", index), config: config}

	choices := make([]descriptor, room)
	for i := range choices {
		choices[i] = s.blank(kindKnobChoice)
	}
	var knobs [][2]int
	for _, choice := range get(s, config, configKnobs, typeDescriptor, choices) {
		knobs = append(knobs, [2]int{int(getOne[int32](s, choice, knobType, typeKnob)), getOne[int](s, choice, knobValue, typeInt64)})
	}
	slices.SortFunc(knobs, func(a, b [2]int) int { return a[0] - b[0] })
	for _, knob := range knobs {
		e.Name += fmt.Sprintf("-k%d=%d", knob[0], knob[1])
	}

	e.interpret(index, get(s, engine, engineNumericalNotes, typeNumericalNote, make([]int32, room)), c)
	e.Compiles = slices.Contains(get(s, engine, engineBehaviorNotes, typeBehaviorNote, make([]int32, room)), runtimeCompilation)
	return e, s.err
}

// unmarkedWinograd is the filter-gradient engine that has the workspace and the
// errors of Winograd's method, but not its note.
const unmarkedWinograd = 17

// interpret translates an engine's numerical notes.
func (e *Engine) interpret(index int, notes []int32, c Conv) {
	const tensorCore, downConverts, reducedReduction, fft, unstable, winograd = 0, 1, 2, 3, 4, 5
	has := func(note int32) bool { return slices.Contains(notes, note) }
	if has(tensorCore) && c.DType == ir.Float32 {
		e.Notes |= driver.TF32
	}
	// Transformed values are rounded too, and Winograd's transform for a 5×5
	// filter leaves a float32 with three digits.
	tiled := has(winograd) || c.Direction == FilterGrad && index == unmarkedWinograd
	e.mixes = has(fft) || tiled
	transforms := e.mixes && c.DType.IsHalf() || tiled && slices.Max(c.Kernel[:]) > 3
	if has(downConverts) || has(reducedReduction) || transforms {
		e.Notes |= driver.DownConverts
	}
	if has(unstable) {
		e.Notes |= driver.Nondeterministic
	}
	// The engines that are older than tensor cores take ReLU as a plain maximum,
	// even one whose notes promise to keep NaN.
	e.keepsNaN = has(tensorCore)
}

// Plan is an engine that is ready to run. One goroutine uses it at a time.
type Plan struct {
	Workspace int // bytes

	scope scope
	plan  descriptor
}

// Plan readies an engine. The heuristics are not exact, so it often declines.
func (h Handle) Plan(e Engine) (*Plan, error) {
	p := &Plan{}
	p.plan = p.scope.describe(kindPlan, with(planHandle, typeHandle, h), with(planConfig, typeDescriptor, e.config))
	p.Workspace = getOne[int](&p.scope, p.plan, planWorkspace, typeInt64)
	err := p.scope.err
	if err == nil {
		return p, nil
	}
	p.Destroy()
	if !errors.Is(err, driver.ErrDeclined) && !errors.Is(err, driver.ErrOutOfMemory) {
		err = fmt.Errorf("%w: %w", driver.ErrDeclined, err) // nothing has run, so other engines are unharmed
	}
	return nil, err
}

// Destroy frees the plan.
func (p *Plan) Destroy() { p.scope.destroy() }

// Convolve queues a plan's work.
func (h Handle) Convolve(p *Plan, m ConvOperands) error {
	var (
		ids      []int
		pointers []cu.Ptr
	)
	for id, pointer := range [...]cu.Ptr{idX: m.X, idFilter: m.Filter, idY: m.Y, idBias: m.Bias, idResidual: m.Residual} {
		if pointer != 0 {
			ids, pointers = append(ids, id), append(pointers, pointer)
		}
	}
	s := &scope{}
	defer s.destroy()
	pack := s.describe(kindVariantPack,
		with(packIDs, typeInt64, ids...), with(packPointers, typePointer, pointers...), with(packWorkspace, typePointer, m.Workspace))
	if s.err != nil {
		return s.err
	}
	return backendExecute(h, p.plan, pack).err("cudnnBackendExecute")
}
