package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// team is a trainer's part in a job of several ranks. For a process alone its World
// is nil, and it does nothing.
type team struct {
	*ranks.World
	buckets  buckets
	exchange ir.Exchange
	release  func() error // of the device
	// diverged is a fault that kept this rank, and not the others, from updating.
	diverged error
}

// describe lists what all ranks must have alike, a line for each.
func (t *Trainer) describe(dev *device.Device) string {
	c := t.config
	kind, _, _ := strings.Cut(dev.Info().Name, ":")
	settings, _ := json.Marshal(c.Optimizer) // unlike fmt it shows no addresses; what it cannot show goes unchecked
	lines := []string{
		"device " + kind, fmt.Sprint("Precision ", c.Precision), fmt.Sprintf("Optimizer %T%s", c.Optimizer, settings),
		fmt.Sprint("Schedule ", c.Schedule != nil), fmt.Sprint("ClipNorm ", c.ClipNorm), fmt.Sprint("Accumulate ", max(c.Accumulate, 1)),
		fmt.Sprint("Steps ", c.Steps), fmt.Sprint("Checkpoints ", c.Checkpoints.Dir != ""), fmt.Sprint("Average ", c.Average),
		fmt.Sprint("InspectEvery ", c.InspectEvery),
	}
	for i, group := range c.Groups {
		settings, _ := json.Marshal(group.Optimizer)
		lines = append(lines, fmt.Sprintf("group %d of %d parameters, frozen for %d steps, with %T%s",
			i, len(group.Parameters), group.FrozenFor, group.Optimizer, settings))
	}
	for _, p := range t.parameters {
		inner := (*variables.Parameter)(p)
		lines = append(lines, fmt.Sprintf("parameter %q %v (frozen: %v, stored: %v)", p.Name(), inner.Type(), p.Frozen(), inner.Order()))
	}
	return strings.Join(append(lines, "no more parameters"), "\n")
}

// form checks that the ranks are alike, and connects their devices.
func (m *team) form(dev *device.Device, description string, b buckets) error {
	if m.Size() == 1 {
		return nil
	}
	first, err := m.Text(description, 0)
	if err == nil {
		err = difference(strings.Split(first, "\n"), strings.Split(description, "\n"), m.Rank())
	}
	var opened driver.Device
	if err == nil {
		opened, m.release, err = (*devices.Shared)(dev).Use()
	}
	connector, ok := opened.(driver.Connector)
	if err == nil && !ok {
		err = fmt.Errorf("%v cannot train together with other processes", dev)
	}
	if err := m.Confirm(err); err != nil {
		return err
	}
	m.buckets = b
	m.exchange, err = connector.Connect(m.World, m.buckets.types())
	return err
}

func difference(first, own []string, rank int) error {
	for i := range min(len(first), len(own)) {
		if first[i] != own[i] {
			return fmt.Errorf("the ranks differ: rank 0 has %s where rank %d has %s", first[i], rank, own[i])
		}
	}
	return nil
}

// sum returns the sums over all ranks of the tensors that the buckets hold.
func (m *team) sum(tensors []*gorgonia.Node) []*gorgonia.Node {
	return nodes.Op{Name: "AllReduce", Results: len(tensors), Constant: true, Build: func(in []*ir.Value) []*ir.Value {
		return m.buckets.unpack(ir.AllReduce(m.exchange, m.buckets.pack(in)))
	}}.On(tensors...)
}

// step starts a step only once every rank has compiled it and taken its inputs.
func (m *team) step(ctx context.Context, f *graph.Function, batch []tensor.Tensor) error {
	prepared, err := f.Prepare(ctx, batch...)
	if err == nil {
		defer prepared.Close()
		err = m.diverged
	}
	if err := m.Agree(ranks.Stepping, err); err != nil {
		return err
	}
	return m.Abandon(prepared.Start())
}

func (m *team) diverge(fault error) {
	if m.Size() > 1 && m.diverged == nil {
		m.diverged = fault
	}
}

// share gives parameters the values that they have on rank 0.
func (m *team) share(parameters []*graph.Parameter) error {
	if m.Size() == 1 {
		return nil
	}
	all := variablesOf(parameters)
	values, err := variables.ReadAll(all, func() {})
	if err != nil {
		return m.Abandon(err)
	}
	for _, value := range values {
		if err := m.Broadcast(value.Data); err != nil {
			return err
		}
	}
	if err := variables.StoreAll(all, values, func() {}); err != nil {
		return m.Abandon(err)
	}
	m.diverged = nil
	return nil
}

func (m *team) close() (err error) {
	if m.exchange != nil {
		err = m.exchange.Close()
	}
	if m.release != nil {
		err = errors.Join(err, m.release())
	}
	return err
}
