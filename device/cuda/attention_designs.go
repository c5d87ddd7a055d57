package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// attentionPart is one of the kernels that make scores.
type attentionPart int

const (
	forwardPart attentionPart = iota
	queriesPart
	keysPart
	attentionParts // their number
)

// attentionTiling shapes a kernel, in the words of tiles.cuh.
type attentionTiling struct {
	step, stages, teams int
	resident            int // the teams that a multiprocessor holds
}

// attentionDesign is a candidate.
type attentionDesign struct {
	warpgroups, tf32 bool
	tilings          [attentionParts]attentionTiling
	shares           int // the blocks among which the forward kernel divides a tile's keys
}

func (d attentionDesign) name() string {
	name := "tiles"
	switch {
	case d.warpgroups:
		name = "warpgroups"
	case d.tf32:
		name = "tiles-tf32"
	}
	switch {
	case d.shares > 1:
		return name + "/split"
	case slices.ContainsFunc(d.tilings[:], func(t attentionTiling) bool { return t.teams > 1 }):
		return name + "/teams"
	default:
		return name
	}
}

const (
	// The sums of wider vectors would not fit a thread's registers.
	widestAttention, widestAttentionGradient = 256, 128

	teamRows, teamThreads = 64, 128
	panelBytes            = 128  // of a row in shared memory
	tileAlignment         = 1024 // bytes
	// So few steps are not worth sharing out.
	unsharedSteps = 3
)

// parts lists the kernels that a task may need.
func (a attention) parts() []attentionPart {
	if a.saves {
		return []attentionPart{forwardPart, queriesPart, keysPart}
	}
	return []attentionPart{forwardPart}
}

func (d *Device) supportsAttention(call driver.Call) bool {
	a := attentionOf(driver.Task{call})
	widest := widestAttention
	if a.saves {
		widest = widestAttentionGradient
	}
	if d.gpu.Major < 8 || a.dtype == ir.Float64 || max(a.Width, a.ValueWidth) > widest {
		return false
	}
	design := d.attentionDesign(a, false)
	return !slices.ContainsFunc(a.parts(), func(part attentionPart) bool { return design.tilings[part].resident == 0 })
}

// attentionCandidates trusts the design that every card has.
func (d *Device) attentionCandidates(task driver.Task) []driver.Candidate {
	a := attentionOf(task)
	plain := d.attentionDesign(a, false)
	designs := d.occupying(a, plain)
	switch {
	case a.dtype == ir.Float32 && a.bearsTF32():
		rounded := plain
		rounded.tf32 = true
		designs = append(d.occupying(a, rounded), designs...)
	case a.dtype.IsHalf() && hasWGMMA(d.gpu) && !a.isShort():
		designs = append(d.occupying(a, d.attentionDesign(a, true)), plain)
	}
	candidates := make([]driver.Candidate, len(designs))
	for i, design := range designs {
		var notes driver.Notes
		if design.tf32 {
			notes = driver.TF32
		}
		candidates[i] = d.candidate(design.name(), notes, func(b *builder) (driver.Plan, error) { return b.attention(a, design), nil })
		candidates[i].Trusted = design == plain
	}
	return candidates
}

// bearsTF32 reports whether TF32 stays within its tolerance. Where keys are hidden, the few that
// most queries see gather more rounding in their gradients than that.
func (a attention) bearsTF32() bool {
	hides := a.Causal || a.has(ir.AttentionBias) || a.has(ir.AttentionMask) || a.has(ir.AttentionLengths)
	return !a.saves || !hides
}

// isShort reports whether a warpgroup's tile would be mostly empty.
func (a attention) isShort() bool { return max(a.Queries, a.Keys) <= teamRows/2 }

// attentionDesign has one team in each block.
func (d *Device) attentionDesign(a attention, warpgroups bool) attentionDesign {
	const leastStep = 16
	design := attentionDesign{warpgroups: warpgroups, shares: 1}
	for _, part := range a.parts() {
		t := attentionTiling{step: teamRows, stages: 2, teams: 1}
		if a.dtype == ir.Float32 || a.isShort() {
			t.step /= 2
		}
		for t.step > leastStep && a.teamBytes(part, t) > d.gpu.MaxShared {
			t.step /= 2
		}
		t.resident = min(a.teamsInRegisters(part, t.step, warpgroups), d.gpu.MaxShared/a.teamBytes(part, t))
		deeper := t
		deeper.stages++
		if part == keysPart && t.resident*a.teamBytes(part, deeper) <= d.gpu.MaxShared {
			t = deeper
		}
		design.tilings[part] = t
	}
	return design
}

// occupying returns a design, after those like it that share out more of the work, if its blocks
// would leave the GPU partly idle.
func (d *Device) occupying(a attention, design attentionDesign) (designs []attentionDesign) {
	const mostShares = 32
	teamed := design
	for _, part := range a.parts() {
		t := &teamed.tilings[part]
		if a.blocks(part) < t.resident*d.gpu.SMs {
			t.teams = min(intmath.CeilDiv(a.steps(part, *t), unsharedSteps), t.resident)
		}
	}
	if teamed != design {
		designs = append(designs, teamed)
	}
	steps := a.steps(forwardPart, design.tilings[forwardPart])
	if shares := min(2*d.gpu.SMs/a.blocks(forwardPart), mostShares); shares > 2 && steps > unsharedSteps {
		split := teamed
		split.tilings[forwardPart] = design.tilings[forwardPart]
		split.shares = intmath.CeilDiv(steps, intmath.CeilDiv(steps, shares))
		designs = slices.Insert(designs, 0, split)
	}
	return append(designs, design)
}

func (a attention) blocks(part attentionPart) int {
	if part == keysPart {
		return a.Batch * a.KeyHeads * intmath.CeilDiv(a.Keys, teamRows)
	}
	return a.Batch * a.Heads * intmath.CeilDiv(a.Queries, teamRows)
}

// steps returns how many tiles pass a block by, for one head.
func (a attention) steps(part attentionPart, t attentionTiling) int {
	if part == keysPart {
		return intmath.CeilDiv(a.Queries, t.step)
	}
	return intmath.CeilDiv(a.Keys, t.step)
}

// sums returns the most floats that a thread adds up.
func (a attention) sums(part attentionPart) int {
	const panel = 64
	keys := intmath.RoundUp(a.Width, panel) * teamRows / teamThreads
	values := intmath.RoundUp(a.ValueWidth, panel) * teamRows / teamThreads
	return [...]int{forwardPart: values, queriesPart: keys, keysPart: keys + values}[part]
}

// teamsInRegisters returns how many teams a multiprocessor holds without spilling.
func (a attention) teamsInRegisters(part attentionPart, step int, warpgroups bool) int {
	const registers, mostTeams = 1 << 16, 4
	scores := step * teamRows / teamThreads
	if part != forwardPart {
		scores *= 2 // with their gradients
	}
	others := 32
	switch {
	case a.dtype == ir.Float32:
		others = 112
	case !warpgroups, part == keysPart && (a.has(ir.AttentionBias) || a.has(ir.AttentionMask)):
		others = 64
	}
	return min(max(registers/teamThreads/(a.sums(part)+scores+others), 2), mostTeams)
}

// teamBytes returns the shared memory for a team's tiles, which later holds what it hands over.
func (a attention) teamBytes(part attentionPart, t attentionTiling) int {
	const peaksAndTotals = 4
	key := intmath.RoundUp(a.Width*a.dtype.Size(), panelBytes)
	value := intmath.RoundUp(a.ValueWidth*a.dtype.Size(), panelBytes)
	own := key + value
	passing := key + value
	switch part {
	case forwardPart:
		own = key
	case keysPart:
		passing += queryFacts * floatBytes
	}
	handed := (a.sums(part) + peaksAndTotals) * teamThreads * floatBytes
	return intmath.RoundUp(max(teamRows*own+t.stages*t.step*passing, handed), tileAlignment)
}
