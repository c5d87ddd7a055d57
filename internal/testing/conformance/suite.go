// Package conformance checks every candidate of a device against the reference.
//
// Subtests are named family/type/case/candidate, for -run to choose among.
package conformance

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Suite checks one device, which nothing else may use meanwhile.
type Suite struct {
	Device driver.Device
	// Sweep is the number of random cases for each family and element type.
	Sweep int
	// Seed picks the random cases and all data.
	Seed uint64
	// Only, if not nil, chooses the candidates to run by their names.
	Only func(candidate string) bool
	// Without lists element types that the device does not take.
	Without []ir.DType
	// Compiled, if not nil, compiles and runs a graph on the device. It takes the
	// cases that the device does not support. Without it those in 16 bits are left
	// out, and any other fails.
	Compiled func(outputs []*ir.Value, inputs []ir.Array) ([]ir.Array, error)

	mu  sync.Mutex
	ran map[string]int
}

// New returns a suite that takes a few seconds.
func New(device driver.Device) *Suite { return &Suite{Device: device, Sweep: 12, Seed: 1} }

// family is the cases of one op.
type family struct {
	name   string
	dtypes []ir.DType
	fixed  func(ir.DType) []Case
	random func(random, ir.DType) Case
}

var (
	floatTypes  = []ir.DType{ir.Float32, ir.Float64, ir.Float16, ir.BFloat16}
	intTypes    = []ir.DType{ir.Int8, ir.Int16, ir.Int32, ir.Int64, ir.Uint8, ir.Uint16, ir.Uint32, ir.Uint64}
	numberTypes = slices.Concat(floatTypes, intTypes)
	everyType   = slices.Concat(numberTypes, []ir.DType{ir.Bool})
)

func families() []family {
	return []family{
		{"Fused", everyType, fixedLoops, randomLoop},
		{"MatMul", floatTypes, fixedMatMuls, randomMatMul},
		convFamily("Conv", Conv.Forward),
		convFamily("ConvDataGrad", Conv.DataGrad),
		convFamily("ConvFilterGrad", Conv.FilterGrad),
		{"Windows", floatTypes, fixedWindows, randomWindowCase},
		{"LongSums", floatTypes[:1], LongSums, randomLongSum},
		{"Pool", floatTypes, fixedPools, randomPool},
		{"IntConv", []ir.DType{ir.Int32, ir.Float32, ir.Uint8}, fixedIntConvs, randomIntConv},
		{"MaxLevels", []ir.DType{ir.Uint8}, fixedMaxLevels, randomMaxLevels},
		{"Lookup", []ir.DType{ir.Uint8}, fixedLookups, randomLookup},
		{"Pick", []ir.DType{ir.Float32, ir.Uint8}, fixedPicks, randomPick},
		{"Gather", everyType, fixedGathers, randomGather},
		{"Scatter", everyType, fixedScatters, randomScatter},
		{"Cumulate", numberTypes, fixedCumulates, randomCumulate},
		{"ArgSort", numberTypes, fixedArgSorts, randomArgSort},
		{"CrossEntropy", floatTypes, fixedCrossEntropies, randomCrossEntropy},
		{"CTC", floatTypes[:2], fixedCTCs, randomCTC},
		{"Attention", floatTypes, fixedAttentions, randomAttention},
		rnnFamily("RNN", false),
		rnnFamily("RNNGrad", true),
		{"FusedScan", floatTypes, fixedScans, randomScan},
	}
}

// Run checks the fixed and the random cases of the named families, or of all.
func (s *Suite) Run(t *testing.T, names ...string) {
	for _, f := range families() {
		if len(names) > 0 && !slices.Contains(names, f.name) {
			continue
		}
		t.Run(f.name, func(t *testing.T) {
			for _, d := range f.dtypes {
				t.Run(d.String(), func(t *testing.T) { s.Check(t, s.cases(f, d)...) })
			}
		})
	}
	t.Logf("cases run by each candidate: %v", s.Ran())
}

func (s *Suite) cases(f family, d ir.DType) []Case {
	cases := f.fixed(d)
	r := random{rand.New(rand.NewPCG(s.Seed, uint64(d)))}
	sweep := s.Sweep
	if !d.IsFloat() {
		sweep = (sweep + 3) / 4 // there are many integer types, and they differ little
	}
	for i := range sweep {
		cases = append(cases, f.random(r, d).Named("random-%d", i))
	}
	return slices.DeleteFunc(cases, func(c Case) bool { return slices.ContainsFunc(s.Without, c.uses) })
}

// Ran returns how many cases each candidate has run without declining.
func (s *Suite) Ran() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.ran)
}

func (s *Suite) count(candidate string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ran == nil {
		s.ran = map[string]int{}
	}
	s.ran[candidate]++
}

// random draws the options of a case.
type random struct{ *rand.Rand }

// between returns a number from low to high inclusive.
func (r random) between(low, high int) int { return low + r.IntN(high-low+1) }

func (r random) oneIn(n int) bool { return r.IntN(n) == 0 }

// extent returns a number up to limit, often 1 or at the edge of a vector or
// tile.
func (r random) extent(limit int) int {
	switch r.IntN(6) {
	case 0:
		return min(r.between(1, 3), limit)
	case 1, 2:
		return min(8*r.between(1, limit/8+1), limit)
	default:
		return r.between(1, limit)
	}
}

func pick[T any](r random, options ...T) T { return options[r.IntN(len(options))] }

// when returns t if present is set, and otherwise an absent operand.
func when(present bool, t ir.Type) ir.Type {
	if present {
		return t
	}
	return ir.Type{}
}
