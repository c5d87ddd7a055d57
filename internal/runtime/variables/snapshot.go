package variables

import (
	"errors"

	"github.com/volute-ml/volute/internal/ir"
)

// ReadAll returns copies of the variables as they are at one moment, between the
// runs that write them. It calls also at that moment. Runs wait only for the copying.
func ReadAll(all []*Variable, also func()) ([]ir.Array, error) {
	values := make([]ir.Array, len(all))
	for i, v := range all {
		value, err := ir.Allocate(v.typ)
		if err != nil {
			return nil, err
		}
		values[i] = value
	}
	claim := NewClaim(all, nil)
	defer claim.Drop(claim.Hold())
	for i, v := range all {
		if err := v.copyTo(values[i].Data); err != nil {
			return nil, err
		}
	}
	also()
	return values, nil
}

// StoreAll replaces the variables' values at one moment, between the runs that use
// them, and calls also at that moment. It takes over the values.
func StoreAll(all []*Variable, values []ir.Array, also func()) error {
	for i, v := range all {
		if err := v.accepts(values[i]); err != nil {
			return err
		}
	}
	claim := NewClaim(nil, all)
	defer claim.Drop(claim.Hold())
	var err error
	for i, v := range all {
		err = errors.Join(err, v.replace(values[i]))
	}
	also()
	return err
}
