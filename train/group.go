package train

import (
	"fmt"
	"math"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// Group is parameters that are trained otherwise than the rest.
type Group struct {
	// Parameters are some of the trainer's. Those that are frozen stay so.
	Parameters []*graph.Parameter
	// Optimizer, with its own rate and decay, and Schedule replace those of the
	// [Config], unless they are nil.
	Optimizer Optimizer
	Schedule  Schedule
	// FrozenFor is how many steps pass before the group is trained. Until then its
	// gradients are not computed.
	FrozenFor int
}

func checkRate(o Optimizer) error {
	if rate := o.BaseRate(); !(rate > 0 && rate < math.Inf(1)) {
		return fmt.Errorf("the learning rate is %v, want a positive number", rate)
	}
	return nil
}

// assignGroups gives each parameter its group, with the defaults filled in.
func (t *Trainer) assignGroups(parameters []*graph.Parameter) error {
	t.rest = &Group{Optimizer: t.config.Optimizer, Schedule: t.config.Schedule}
	t.groups = map[*graph.Parameter]*Group{}
	for _, p := range parameters {
		t.groups[p] = t.rest
	}
	for i, group := range t.config.Groups {
		if err := t.assignGroup(&group); err != nil {
			return fmt.Errorf("group %d: %w", i, err)
		}
	}
	return nil
}

func (t *Trainer) assignGroup(group *Group) error {
	if group.Optimizer == nil {
		group.Optimizer = t.rest.Optimizer
	}
	if group.Schedule == nil {
		group.Schedule = t.rest.Schedule
	}
	if len(group.Parameters) == 0 || group.FrozenFor < 0 {
		return fmt.Errorf("it has %d parameters and is frozen for %d steps", len(group.Parameters), group.FrozenFor)
	}
	for i, p := range group.Parameters {
		switch earlier := t.groups[p]; {
		case p == nil:
			return fmt.Errorf("parameter %d is nil", i)
		case earlier == nil:
			return fmt.Errorf("parameter %q is not given to the trainer", p.Name())
		case earlier != t.rest && earlier != group:
			return fmt.Errorf("parameter %q is in an earlier group too", p.Name())
		}
		t.groups[p] = group
	}
	return checkRate(group.Optimizer)
}

// findDormant marks the learners that have yet to be woken at the present step, and
// reports whether the compiled steps took others for that.
func (t *Trainer) findDormant() (changed bool) {
	for _, l := range t.learners {
		dormant := l.group.FrozenFor > 0 && t.step <= l.group.FrozenFor
		changed = changed || dormant != l.dormant
		l.dormant = dormant
	}
	return changed
}

// wake starts to train the groups whose time has come.
func (t *Trainer) wake() error {
	var woken []*learner
	for _, l := range t.learners {
		if l.dormant && t.step >= l.group.FrozenFor {
			woken = append(woken, l)
		}
	}
	if woken == nil {
		return nil
	}
	m, err := t.waitTogether()
	if err != nil {
		return err
	}
	if t.thawedAt == nil {
		t.thawedAt = map[string]int{}
	}
	for _, l := range woken {
		l.dormant = false
		t.thawedAt[l.Name()] = m.Updates
	}
	return t.team.Agree(ranks.Stepping, t.recompile())
}
