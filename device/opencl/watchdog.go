package opencl

import "github.com/volute-ml/volute/device/internal/fusion"

// A display's watchdog ends a launch after about two seconds. This file keeps launches to
// about a tenth of one on a small integrated GPU. Work is counted in multiply-adds.

// bounds are the most work that may be started at once.
type bounds struct {
	unit  int // in a launch, for each compute unit
	group int // in a work-group, which cannot be cut short
}

var usualBounds = bounds{unit: 1 << 28, group: 1 << 27}

const (
	// accessWork is that of an access to memory, or of an instruction of a generated loop.
	accessWork = 8
	// maxTaps is the largest window that one work-item pools. The composed form shares a
	// larger one among many.
	maxTaps = 1 << 18
)

// launchWork returns the bound on a launch.
func (d *Device) launchWork() int { return d.bounds.unit * d.chip.Units }

// piece is the work-groups of a launch that start together.
type piece struct{ groups, work int }

// cut divides a launch's groups, in their order, into pieces within the bound. A piece is
// past it only to give each compute unit a group, which takes no longer than one.
func (d *Device) cut(shares []fusion.Share) []piece {
	var pieces []piece
	var last piece
	for _, s := range shares {
		for left := s.Blocks; left > 0; {
			room := max((d.launchWork()-last.work)/max(s.Work, 1), d.chip.Units-last.groups)
			if room <= 0 {
				pieces = append(pieces, last)
				last = piece{}
				continue
			}
			taken := min(left, room)
			last.groups += taken
			last.work += taken * s.Work
			left -= taken
		}
	}
	if last.groups == 0 {
		return nil
	}
	return append(pieces, last)
}
