package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

const (
	floatBytes   = 4
	softmaxBytes = 2 * floatBytes // of Softmax in call.cuh
	queryFacts   = 4              // FACTS there
)

// attentionReserve is Reserve in call.cuh.
type attentionReserve struct{ softmaxes, remainders cu.Ptr }

// reserveAt lays the reserve out from an address.
func (a attention) reserveAt(start cu.Ptr) (r attentionReserve, bytes int) {
	var parts layout
	r.softmaxes = start.Add(parts.take(a.allQueries() * softmaxBytes))
	if a.dtype.IsHalf() {
		r.remainders = start.Add(parts.take(a.allQueries() * a.ValueWidth * a.dtype.Size()))
	}
	return r, parts.size
}

func (b *builder) attention(a attention, d attentionDesign) driver.Plan {
	plan := driver.Plan{Kernels: []driver.Kernel{b.attentionForward(a, d)}}
	if a.saves {
		_, plan.Reserve = a.reserveAt(0)
	}
	if a.gradient {
		plan.Kernels = append(plan.Kernels, b.attentionGradient(a, d))
	}
	return plan
}

// scoring returns a kernel that makes scores, and its launch.
func (b *builder) scoring(a attention, d attentionDesign, part attentionPart) (function, cu.Launch) {
	t := d.tilings[part]
	teamBytes := a.teamBytes(part, t)
	defines := a.defines()
	defines["PIECE"] = a.piece()
	defines["OF_BIAS"] = a.ofBias && part == keysPart
	defines["WARPGROUPS"] = d.warpgroups
	defines["TF32"] = d.tf32
	defines["STEP"] = t.step
	defines["STAGES"] = t.stages
	defines["MOST_TEAMS"] = t.resident
	defines["TEAM_BYTES"] = teamBytes
	entry := [...]string{forwardPart: "forward", queriesPart: "query_grad", keysPart: "key_grad"}[part]
	code := sourceOf("attention_"+entry, defines,
		"mma.cuh", "attention/call.cuh", "attention/tiles.cuh", "attention/scores.cuh", "attention/"+entry+".cu")
	launch := cu.Launch{Grid: cu.Dim{X: a.blocks(part)}, Block: cu.Dim{X: teamThreads, Y: t.teams}, Shared: t.teams * teamBytes}
	return b.function(code), launch
}

// summing returns a kernel of sums.cu.
func (b *builder) summing(a attention, d attentionDesign, entry string) function {
	defines := a.defines()
	defines["TF32"] = d.tf32
	defines["V"] = csource.VectorWidth(a.dtype, a.ValueWidth)
	return b.function(sourceOf(entry, defines, "attention/call.cuh", "attention/sums.cu"))
}

func (b *builder) attentionForward(a attention, d attentionDesign) *kernel {
	attend, launch := b.scoring(a, d, forwardPart)
	launch.Grid.Y = d.shares
	var (
		work         layout
		sums, totals int
		merge        function
	)
	if d.shares > 1 {
		sums = work.take(d.shares * a.allQueries() * a.ValueWidth * floatBytes)
		totals = work.take(d.shares * a.allQueries() * softmaxBytes)
		merge = b.summing(a, d, "attention_merge")
	}
	return &kernel{workspace: work.size, record: func(s *stream, m operands) error {
		var reserve attentionReserve
		if a.saves {
			reserve, _ = a.reserveAt(m.out[1])
		}
		args := []any{a.argument(m), m.out[0], reserve, m.workspace.Add(sums), m.workspace.Add(totals)}
		if err := s.startAs(attend, launch, args...); err != nil || d.shares == 1 {
			return err
		}
		return s.start(merge, threadsFor(a.allQueries()*a.ValueWidth), append(args, int32(d.shares))...)
	}}
}

// attentionGradient makes the scores twice, for the queries and for the keys, so that no two
// blocks add to one sum.
func (b *builder) attentionGradient(a attention, d attentionDesign) *kernel {
	prepare := b.summing(a, d, "attention_facts")
	ofQueries, queriesLaunch := b.scoring(a, d, queriesPart)
	ofKeys, keysLaunch := b.scoring(a, d, keysPart)
	ofBias := b.summing(a, d, "attention_bias_grad")
	padded := intmath.RoundUp(a.Queries, d.tilings[keysPart].step)
	facts := a.Batch * a.Heads * padded * queryFacts
	teams := d.tilings[keysPart].teams
	termBytes := a.biasTerms(teams) * floatBytes
	var work layout
	factsAt := work.take(facts * floatBytes)
	termsAt := work.take(termBytes)
	return &kernel{workspace: work.size, record: func(s *stream, m operands) error {
		call := a.argument(m)
		dy := m.in[ir.AttentionGradDY]
		reserve, _ := a.reserveAt(m.in[ir.AttentionGradReserve])
		known := m.workspace.Add(factsAt)
		terms := m.workspace.Add(termsAt)
		if a.ofBias {
			if err := s.zero(terms, termBytes); err != nil {
				return err
			}
		}
		if err := s.start(prepare, threadsFor(facts), call, m.in[ir.AttentionGradOutput], dy, reserve, known, int32(padded)); err != nil {
			return err
		}
		keys := func() error {
			err := s.startAs(ofKeys, keysLaunch, call, dy, known, int32(padded), m.out[ir.AttentionKey], m.out[ir.AttentionValue], terms)
			if err != nil || !a.ofBias {
				return err
			}
			return s.start(ofBias, threadsFor(a.in[ir.AttentionBias].Shape.Size()), call, terms, int32(teams), m.out[ir.AttentionBias])
		}
		queries := func() error {
			return s.startAs(ofQueries, queriesLaunch, call, dy, known, int32(padded), m.out[ir.AttentionQuery])
		}
		return s.parallel(keys, queries)
	}}
}

// biasTerms returns the size of bias_terms in key_grad.cu.
func (a attention) biasTerms(teams int) int {
	switch {
	case !a.ofBias:
		return 0
	case a.strides(ir.AttentionBias).step != 0:
		return a.Scores().Size()
	default:
		return a.Scores().With(2, teams).Size()
	}
}
