package decode_test

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/decode"
)

func dense[T any](elements []T, shape ...int) *tensor.Dense {
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(elements))
}

func randomLogProbs(random *rand.Rand, steps, batch, classes int) *tensor.Dense {
	scores := make([]float32, steps*batch*classes)
	for step := range slices.Chunk(scores, classes) {
		total := 0.0
		for i := range step {
			step[i] = float32(2 * random.NormFloat64())
			total += math.Exp(float64(step[i]))
		}
		for i := range step {
			step[i] -= float32(math.Log(total))
		}
	}
	return dense(scores, steps, batch, classes)
}

// probabilities returns one row's, by step and class.
func probabilities(logProbs *tensor.Dense, row, length int) [][]float64 {
	batch, classes := logProbs.Shape()[1], logProbs.Shape()[2]
	steps := make([][]float64, length)
	for t := range steps {
		for _, score := range logProbs.Float32s()[(t*batch+row)*classes:][:classes] {
			steps[t] = append(steps[t], math.Exp(float64(score)))
		}
	}
	return steps
}

// In the references, a string holds a label in each rune.

// everyAlignment adds up the probability of each sequence, path by path.
func everyAlignment(steps [][]float64, blank rune) map[string]float64 {
	sums := map[string]float64{}
	var walk func(path []rune, p float64)
	walk = func(path []rune, p float64) {
		if len(path) == len(steps) {
			sums[strings.ReplaceAll(string(slices.Compact(slices.Clone(path))), string(blank), "")] += p
			return
		}
		for class, q := range steps[len(path)] {
			walk(append(path, rune(class)), p*q)
		}
	}
	walk(nil, 1)
	return sums
}

func likeliest(sums map[string]float64, n int) []string {
	keys := slices.SortedFunc(maps.Keys(sums), func(a, b string) int { return cmp.Compare(sums[b], sums[a]) })
	return keys[:min(n, len(keys))]
}

// plainBeam tries every class on every prefix, and keeps the likeliest.
func plainBeam(steps [][]float64, blank rune, width int) map[string]float64 {
	type state struct {
		labels string
		last   rune
	}
	states := map[state]float64{{"", blank}: 1}
	sums := map[string]float64{"": 1}
	for _, step := range steps {
		next := map[state]float64{}
		sums = map[string]float64{}
		for from, p := range states {
			for class, q := range step {
				to := state{from.labels, rune(class)}
				if to.last != blank && to.last != from.last {
					to.labels += string(to.last)
				}
				next[to] += p * q
				sums[to.labels] += p * q
			}
		}
		kept := likeliest(sums, width)
		maps.DeleteFunc(next, func(s state, _ float64) bool { return !slices.Contains(kept, s.labels) })
		states = next
	}
	return sums
}

func requireHypotheses(t *testing.T, sums map[string]float64, width int, got []decode.Hypothesis) {
	want := likeliest(sums, width)
	require.Len(t, got, len(want))
	for i, h := range got {
		require.Equal(t, want[i], string(h.Labels))
		require.InDelta(t, math.Log(sums[want[i]]), h.Score, 1e-9)
	}
}

func TestAWideBeamAddsUpEveryAlignment(t *testing.T) {
	lengths := []int32{6, 0, 1, 4}
	logProbs := randomLogProbs(rand.New(rand.NewPCG(1, 2)), 6, 4, 4)
	got, err := decode.CTC{Blank: 2}.Beam(logProbs, dense(lengths, 4), 1000)
	require.NoError(t, err)
	for row, length := range lengths {
		requireHypotheses(t, everyAlignment(probabilities(logProbs, row, int(length)), 2), 1000, got[row])
	}
}

func TestANarrowBeamKeepsWhatAPlainOneDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		steps, classes, width := 1+random.IntN(30), 2+random.IntN(10), 1+random.IntN(6)
		blank := random.IntN(classes)
		logProbs := randomLogProbs(random, steps, 1, classes)
		got, err := decode.CTC{Blank: blank}.Beam(logProbs, nil, width)
		require.NoError(t, err)
		requireHypotheses(t, plainBeam(probabilities(logProbs, 0, steps), rune(blank), width), width, got[0])
	}
}

func TestGreedyMergesRepeatsBeforeItDropsBlanks(t *testing.T) {
	paths := [][]int{{0, 0, 1, 0, 2, 2, 1}, {1, 2, 1, 1, 0, 0, 0}, {1, 1, 1, 1, 1, 1, 1}}
	scores := slices.Repeat([]float64{math.Inf(-1)}, 7*3*3)
	for row, path := range paths {
		for step, class := range path {
			scores[(step*3+row)*3+class] = 0
		}
	}
	scores[(6*3+1)*3] = math.NaN() // which is padding
	got, err := decode.CTC{Blank: 1}.Greedy(dense(scores, 7, 3, 3), dense([]int{7, 4, 7}, 3))
	require.NoError(t, err)
	assert.Equal(t, [][]int32{{0, 0, 2}, {2}, nil}, got)
}

func TestBadScoresAreRefused(t *testing.T) {
	good := dense(make([]float32, 6), 2, 1, 3)
	for message, in := range map[string][2]tensor.Tensor{
		"the tensor is nil":                     {nil, nil},
		"want floats [steps, batch, classes]":   {dense(make([]float32, 6), 2, 3), nil},
		"blank is 2, but there are 2":           {dense(make([]float32, 2), 1, 1, 2), nil},
		"an integer for each of 1 rows":         {good, dense([]int32{1, 1}, 2)},
		"row 0 has length 3, but there are 2 s": {good, dense([]int32{3}, 1)},
		"of row 0 at step 1 is NaN":             {dense([]float32{0, 0, 0, 0, float32(math.NaN()), 0}, 2, 1, 3), nil},
	} {
		_, err := decode.CTC{Blank: 2}.Greedy(in[0], in[1])
		require.ErrorContains(t, err, message)
	}
	_, err := decode.CTC{}.Beam(good, nil, 0)
	require.ErrorContains(t, err, "width is 0")
}

func TestEditDistanceFollowsItsDefinition(t *testing.T) {
	var plain func(a, b []int) int
	plain = func(a, b []int) int {
		switch {
		case len(a) == 0 || len(b) == 0:
			return len(a) + len(b)
		case a[0] == b[0]:
			return plain(a[1:], b[1:])
		}
		return 1 + min(plain(a[1:], b), plain(a, b[1:]), plain(a[1:], b[1:]))
	}
	random := rand.New(rand.NewPCG(5, 6))
	draw := func() (s []int) {
		for range random.IntN(8) {
			s = append(s, random.IntN(3))
		}
		return s
	}
	for range 300 {
		a, b := draw(), draw()
		require.Equal(t, plain(a, b), decode.EditDistance(a, b), "%v and %v", a, b)
	}
}

func TestErrorRates(t *testing.T) {
	words, err := decode.WordErrorRate([]string{"the cat sat down\r\n", "go", ""}, []string{"the  bat sat", "go", "oh"})
	require.NoError(t, err)
	assert.InDelta(t, 3.0/5, words, 0)
	characters, err := decode.CharacterErrorRate([]string{"süß  so\n"}, []string{"suß so"})
	require.NoError(t, err)
	assert.InDelta(t, 1.0/6, characters, 0)
	_, err = decode.WordErrorRate([]string{" "}, []string{"a"})
	require.ErrorContains(t, err, "references are empty")
	_, err = decode.WordErrorRate([]string{"a"}, nil)
	require.ErrorContains(t, err, "1 references and 0 hypotheses")
}

func BenchmarkCTC(b *testing.B) {
	for _, classes := range []int{30, 5000} {
		logProbs := randomLogProbs(rand.New(rand.NewPCG(1, 2)), 500, 1, classes)
		b.Run(fmt.Sprint("greedy/", classes), func(b *testing.B) {
			for b.Loop() {
				_, err := decode.CTC{}.Greedy(logProbs, nil)
				require.NoError(b, err)
			}
		})
		for _, width := range []int{8, 100} {
			b.Run(fmt.Sprint("beam", width, "/", classes), func(b *testing.B) {
				for b.Loop() {
					_, err := decode.CTC{}.Beam(logProbs, nil, width)
					require.NoError(b, err)
				}
			})
		}
	}
}
