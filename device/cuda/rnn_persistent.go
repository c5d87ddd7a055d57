package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
)

// shortlisted is how many shapes the tuner gets to compile and time.
const shortlisted = 5

func (d *Device) chip() rnn.Chip {
	return rnn.Chip{Major: d.gpu.Major, SMs: d.gpu.SMs, MaxShared: d.gpu.MaxShared}
}

// persistentRNNs returns candidates that keep the recurrent weights on the chip
// for the whole sequence. There are none if the weights do not fit.
func (d *Device) persistentRNNs(t rnnTask) []driver.Candidate {
	var candidates []driver.Candidate
	for _, design := range rnn.Shortlist(rnn.Designs(t.padded().Layer, t.batch, d.chip()), shortlisted) {
		candidates = append(candidates, d.persistentRNN(t, design))
	}
	return candidates
}

func (d *Device) persistentRNN(t rnnTask, design rnn.Design) driver.Candidate {
	return t.candidate(d, "persistent/"+design.String(), 0, func(b *builder) (driver.Plan, error) {
		return planRNN(b, t, func(t rnnTask, backward bool) (sweep, error) {
			if backward {
				return persistentSweep(b, t, design.Kernels[1], backward), nil
			}
			return persistentSweep(b, t, design.Kernels[0], backward), nil
		})
	})
}

func persistentSource(k rnn.Kernel, backward bool) source {
	entry := entryOf(backward)
	return source{entry, rnnText("ptx.cuh", "matrix.cuh", "exchange.cuh", "team.cuh", entry+".cu"), k.Defines()}
}

func persistentSweep(b *builder, t rnnTask, k rnn.Kernel, backward bool) sweep {
	f := b.function(persistentSource(k, backward))
	launch := cu.Launch{
		Grid:  cu.Dim{X: k.Blocks(), Y: k.Teams(t.batch, b.chip()), Z: t.directions()},
		Block: cu.Dim{X: k.Threads()}, Shared: k.Shared(), Cooperative: k.Team == rnn.Grid,
	}
	if k.Team == rnn.Cluster {
		launch.Cluster = cu.Dim{X: k.Blocks()}
	}
	offices := launch.Grid.Y * launch.Grid.Z * k.Office()
	return sweep{scratch: offices, alone: launch.Cooperative, record: func(s *stream, args layerArgs) error {
		// Asking here and not in Build lets all candidates compile at once.
		if err := checkResident(f, launch); err != nil {
			return err
		}
		if offices > 0 {
			s.fail(s.zero(args.scratch, offices))
		}
		return s.launch(f, launch, args)
	}}
}

// checkResident declines a launch unless all blocks that wait for one another
// can be on the GPU together.
func checkResident(f function, l cu.Launch) error {
	handle, err := f.load()
	if err != nil {
		return err
	}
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
