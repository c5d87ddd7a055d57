package cuda

import (
	"cmp"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
)

// shortlisted is how many shapes the tuner gets to compile and time.
const shortlisted = 5

// ownRNNs returns our candidates, the likeliest first. The persistent ones keep
// the recurrent weights on the chip for the whole sequence, if they fit.
func (d *Device) ownRNNs(t rnnTask) []driver.Candidate {
	sweeps, general := t.padded().Sweeps().All, math.Inf(1)
	if t.unrollable() {
		general = rnn.StepwiseCycles(sweeps, t.steps, t.batch, d.chip())
	}
	faster, slower := rankAgainst(general, rnn.Designs(sweeps, t.steps, t.batch, d.chip()), shortlisted)
	var candidates []driver.Candidate
	if isWide(sweeps[0], t.batch) {
		candidates = d.wideRNNs(t)
	}
	for _, design := range faster {
		candidates = append(candidates, d.persistentRNN(t, design))
	}
	candidates = append(candidates, d.generalRNN(t))
	if len(faster) == 0 || faster[0].Cycles >= general/2 { // or halving could not make up for it
		candidates = append(candidates, d.halvedRNNs(t)...)
	}
	for _, design := range slower {
		candidates = append(candidates, d.persistentRNN(t, design))
	}
	return candidates
}

// rankAgainst shortlists designs, and sorts those with any hope by whether they look
// faster than a launch for each step. The estimates come from one card, so each kind of
// team is timed whatever they say.
func rankAgainst(stepwiseCycles float64, designs []rnn.Design, count int) (faster, slower []rnn.Design) {
	const hopeless = 1.5
	for _, design := range rnn.Shortlist(designs, count) {
		if design.Cycles < stepwiseCycles {
			faster = append(faster, design)
		} else if design.Cycles < hopeless*stepwiseCycles {
			slower = append(slower, design)
		}
	}
	return faster, append(slower, rnn.OtherTeams(designs, slices.Concat(faster, slower))...)
}

func (d *Device) persistentRNN(t rnnTask, design rnn.Design) driver.Candidate {
	return t.candidate(d, "persistent/"+design.String(), 0, func(b *builder) (driver.Plan, error) {
		return planRNN(b, t, func(t rnnTask, pass int) (sweep, error) {
			return persistentSweep(b, design.Kernels[pass], t.batch, design.Windows), nil
		})
	})
}

func persistentSource(k rnn.Kernel) source { return sweepSource(k.Sweep(), k.Defines(), k.Files()...) }

func persistentSweep(b *builder, k rnn.Kernel, batch, windows int) sweep {
	f := b.function(persistentSource(k))
	launch := cu.Launch{
		Grid:  cu.Dim{X: k.Blocks(), Y: k.Teams(batch, b.chip()), Z: k.Sweep().Groups},
		Block: cu.Dim{X: k.Threads()}, Shared: k.Shared(), Cooperative: k.Team == rnn.Grid,
		Early: k.StartsEarly(batch, windows, b.chip()),
	}
	if k.Team == rnn.Cluster {
		launch.Cluster = cu.Dim{X: k.Blocks()}
	}
	teams := launch.Grid.Y * launch.Grid.Z
	cleared, mailbox := k.Mailbox()
	return sweep{scratch: teams * mailbox, windows: windows, alone: launch.Cooperative, record: func(s *stream, args sweepArgs) error {
		// Asking here and not in Build lets all candidates compile at once.
		if err := cmp.Or(checkRegisters(f, k), checkResident(f, launch)); err != nil {
			return err
		}
		if cleared > 0 {
			s.fail(s.zero(args.scratch, teams*cleared))
		}
		return s.launch(f, launch, args.bytes())
	}}
}

// checkRegisters declines a kernel whose warps would wait for ever for registers.
func checkRegisters(f function, k rnn.Kernel) error {
	handle, err := f.load()
	if err != nil {
		return err
	}
	if registers, _ := handle.Attribute(cu.Registers); k.TradesRegisters() && registers != k.Registers() {
		return declined("the compiler gave each thread %d registers, and the warps would trade %d", registers, k.Registers())
	}
	return nil
}

// checkResident declines a launch unless all blocks that wait for one another
// can be on the GPU together.
func checkResident(f function, l cu.Launch) error {
	handle, err := f.load()
	if err != nil {
		return err
	}
	l.Early = false
	var room, needed int
	if l.Cluster != (cu.Dim{}) {
		room, err = handle.MaxActiveClusters(l)
		room, needed = room*l.Cluster.Size(), l.Cluster.Size()
	} else {
		room, err = handle.MaxActiveBlocks(l)
		room, needed = room*f.gpu.SMs, 1
	}
	if l.Cooperative {
		needed = l.Grid.Size()
	}
	if err != nil {
		return declined("the GPU refuses the launch: %v", err)
	}
	if room < needed {
		return declined("%d blocks must run together, and the GPU holds %d", needed, room)
	}
	return nil
}
