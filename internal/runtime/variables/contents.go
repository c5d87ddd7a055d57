package variables

import (
	"fmt"

	"github.com/volute-ml/volute/internal/ir"
)

// Annex is a layer's settings that go with its weights and are no tensor, such as an
// int8 calibration.
type Annex interface {
	// Text returns the settings, or "" if there are none.
	Text() string
	// Parse returns what adopts the settings in a text, and reports whether that
	// changed what the layer computes.
	Parse(text string) (adopt func() (changed bool), err error)
}

// Content is all that a parameter holds.
type Content struct {
	Array ir.Array // as users see it
	Annex string
}

// Snapshot returns copies of what the parameters hold at one moment, between the
// runs that write them.
func Snapshot(parameters []*Parameter) (map[*Parameter]Content, error) {
	all := make([]*Variable, len(parameters))
	for i, p := range parameters {
		if p.err != nil {
			return nil, p.err
		}
		all[i] = p.variable
	}
	annexes := make([]string, len(parameters))
	values, err := ReadAll(all, func() {
		for i, p := range parameters {
			if p.traits.Annex != nil {
				annexes[i] = p.traits.Annex.Text()
			}
		}
	})
	if err != nil {
		return nil, err
	}
	contents := make(map[*Parameter]Content, len(parameters))
	for i, p := range parameters {
		value, err := p.shown(values[i])
		if err != nil {
			return nil, err
		}
		contents[p] = Content{Array: value, Annex: annexes[i]}
	}
	return contents, nil
}

// Restore gives parameters copies of their contents at one moment, between the runs
// that use them. If any does not fit, none changes.
func Restore(contents map[*Parameter]Content) error {
	var all []*Variable
	var values []ir.Array
	adopters := map[*Parameter]func() bool{}
	for p, content := range contents {
		value, err := p.stored(content.Array)
		if err != nil {
			return err
		}
		all = append(all, p.variable)
		values = append(values, value)
		if p.traits.Annex == nil {
			continue
		}
		if adopters[p], err = p.traits.Annex.Parse(content.Annex); err != nil {
			return fmt.Errorf("parameter %q: %w", p.name, err)
		}
	}
	return StoreAll(all, values, func() {
		for p, adopt := range adopters {
			if adopt() {
				p.variable.Revise()
			}
		}
	})
}
