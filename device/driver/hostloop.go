package driver

import (
	"slices"
	"sync/atomic"
)

// HostLoops runs loops from the host, for a device that has nothing better.
type HostLoops struct {
	// Kernels links steps of which none is a loop.
	Kernels func(steps []Step) (Program, error)
	// Copy queues a copy between two regions of one size.
	Copy func(dst, src Region) error
}

// Link does what [Device.Link] asks. The program waits for the device only to test
// a loop's condition.
func (h HostLoops) Link(steps []Step) (Program, error) {
	steps = Inlined(steps)
	if !slices.ContainsFunc(steps, isLoop) {
		return h.Kernels(steps)
	}
	p := &hostProgram{}
	var err error
	p.parts, err = h.parts(steps, &p.interrupted)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func isLoop(s Step) bool { return s.Loop != nil }

type hostProgram struct {
	parts
	interrupted atomic.Bool
}

// Interrupt implements [Interrupter].
func (p *hostProgram) Interrupt(on bool) { p.interrupted.Store(on) }

// parts are programs that run one after another.
type parts []Program

func (all parts) Run() error {
	for _, p := range all {
		if err := p.Run(); err != nil {
			return err
		}
	}
	return nil
}

func (all parts) Close() {
	for _, p := range all {
		p.Close()
	}
}

// parts links each loop, and each run of kernels between loops.
func (h HostLoops) parts(steps []Step, interrupted *atomic.Bool) (parts, error) {
	var all parts
	for len(steps) > 0 {
		var part Program
		var err error
		taken := slices.IndexFunc(steps, isLoop)
		switch taken {
		case 0:
			taken = 1
			part, err = h.loop(steps[0].Loop, interrupted)
		case -1:
			taken = len(steps)
			fallthrough
		default:
			part, err = h.Kernels(steps[:taken])
		}
		if err != nil {
			all.Close()
			return nil, err
		}
		all = append(all, part)
		steps = steps[taken:]
	}
	return all, nil
}

// hostLoop has a body for even iterations and one for odd ones, with the states'
// regions traded, so that no iteration copies a state.
type hostLoop struct {
	*Loop
	copy        func(dst, src Region) error
	interrupted *atomic.Bool
	bodies      []parts
	conditions  []Region
	condition   [1]byte
}

func (h HostLoops) loop(l *Loop, interrupted *atomic.Bool) (Program, error) {
	linked := &hostLoop{Loop: l, copy: h.Copy, interrupted: interrupted}
	turns := []relocation{nil}
	if len(l.States) > 0 {
		turns = append(turns, l.swap())
	}
	for _, moves := range turns {
		body, err := h.parts(Inlined(moves.steps(l.Body)), interrupted)
		if err != nil {
			linked.Close()
			return nil, err
		}
		linked.bodies = append(linked.bodies, body)
		linked.conditions = append(linked.conditions, moves.region(l.While))
	}
	return linked, nil
}

func (l *hostLoop) Run() error {
	done := 0
	for ; done < l.Times; done++ {
		goOn, err := l.test(l.conditions[done%len(l.conditions)])
		if err != nil {
			return err
		}
		if !goOn {
			break
		}
		if err := l.iterate(done); err != nil {
			return err
		}
	}
	if done%2 == 0 {
		return nil
	}
	for _, s := range l.States {
		if err := l.copy(s.Current, s.Next); err != nil {
			return err
		}
	}
	return nil
}

func (l *hostLoop) test(condition Region) (bool, error) {
	switch {
	case l.interrupted.Load():
		return false, nil
	case condition.Buffer == nil:
		return true, nil
	}
	err := condition.Buffer.Read(condition.Offset, l.condition[:])
	return l.condition[0] != 0, err
}

func (l *hostLoop) iterate(i int) error {
	for _, s := range l.Inputs {
		if err := l.copy(s.Slot, s.At(i)); err != nil {
			return err
		}
	}
	if err := l.bodies[i%len(l.bodies)].Run(); err != nil {
		return err
	}
	for _, s := range l.Outputs {
		if err := l.copy(s.At(i), s.Slot); err != nil {
			return err
		}
	}
	return nil
}

func (l *hostLoop) Close() {
	for _, body := range l.bodies {
		body.Close()
	}
}
