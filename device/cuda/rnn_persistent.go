package cuda

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
)

// shortlisted is how many shapes the tuner gets to compile and time.
const shortlisted = 5

func (d *Device) chip() rnn.Chip {
	return rnn.Chip{Major: d.gpu.Major, SMs: d.gpu.SMs, MaxShared: d.gpu.MaxShared}
}

// ownRNNs returns our candidates, the likeliest first. The persistent ones keep
// the recurrent weights on the chip for the whole sequence, if they fit.
func (d *Device) ownRNNs(t rnnTask) []driver.Candidate {
	const hopeless = 1.5
	layer, general := t.padded().Layer, math.Inf(1)
	if t.unrollable() {
		general = rnn.StepwiseCycles(layer, t.steps, t.batch, d.chip())
	}
	var faster, slower []driver.Candidate
	halved := d.halvedRNNs(t)
	for _, design := range rnn.Shortlist(rnn.Designs(layer, t.steps, t.batch, d.chip()), shortlisted) {
		if design.Cycles < general/2 {
			halved = nil // it could not make up that much
		}
		if design.Cycles < general {
			faster = append(faster, d.persistentRNN(t, design))
		} else if design.Cycles < hopeless*general {
			slower = append(slower, d.persistentRNN(t, design))
		}
	}
	return slices.Concat(faster, []driver.Candidate{d.generalRNN(t)}, halved, slower)
}

func (d *Device) persistentRNN(t rnnTask, design rnn.Design) driver.Candidate {
	return t.candidate(d, "persistent/"+design.String(), 0, func(b *builder) (driver.Plan, error) {
		return planRNN(b, t, func(t rnnTask, backward bool) (sweep, error) {
			return persistentSweep(b, t, design, backward), nil
		})
	})
}

func persistentSource(k rnn.Kernel, backward bool) source {
	return source{rnn.Entry(backward), rnnText(k.Files()...), k.Defines()}
}

func persistentSweep(b *builder, t rnnTask, design rnn.Design, backward bool) sweep {
	k := design.Kernels[0]
	if backward {
		k = design.Kernels[1]
	}
	f := b.function(persistentSource(k, backward))
	launch := cu.Launch{
		Grid:  cu.Dim{X: k.Blocks(), Y: k.Teams(t.batch, b.chip()), Z: t.directions()},
		Block: cu.Dim{X: k.Threads()}, Shared: k.Shared(), Cooperative: k.Team == rnn.Grid,
		Early: k.StartsEarly(t.batch, design.Windows, b.chip()),
	}
	if k.Team == rnn.Cluster {
		launch.Cluster = cu.Dim{X: k.Blocks()}
	}
	teams := launch.Grid.Y * launch.Grid.Z
	cleared, mailbox := k.Mailbox()
	return sweep{scratch: teams * mailbox, windows: design.Windows, alone: launch.Cooperative, record: func(s *stream, args layerArgs) error {
		// Asking here and not in Build lets all candidates compile at once.
		if err := checkResident(f, k, launch); err != nil {
			return err
		}
		if cleared > 0 {
			s.fail(s.zero(args.scratch, teams*cleared))
		}
		return s.launch(f, launch, args)
	}}
}

// checkResident declines a launch unless all blocks that wait for one another
// can be on the GPU together.
func checkResident(f function, k rnn.Kernel, l cu.Launch) error {
	handle, err := f.load()
	if err != nil {
		return err
	}
	if registers, _ := handle.Attribute(cu.Registers); k.TradesRegisters() && registers != k.Registers() {
		return declined("the compiler gave each thread %d registers, and the warps would trade %d", registers, k.Registers())
	}
	l.Early = false
	var room, needed int
	if l.Cluster != (cu.Dim{}) {
		room, err = handle.MaxActiveClusters(l)
		room, needed = room*l.Cluster.Size(), l.Cluster.Size()
	} else {
		room, err = handle.MaxActiveBlocks(l)
		if room, needed = room*f.gpu.SMs, 1; l.Cooperative {
			needed = l.Grid.Size()
		}
	}
	if err != nil {
		return declined("the GPU refuses the launch: %v", err)
	}
	if room < needed {
		return declined("%d blocks must run together, and the GPU holds %d", needed, room)
	}
	return nil
}
