package quantize

import "github.com/volute-ml/volute/internal/ir"

// table describes a tensor as a function of each element of a tensor of bytes.
type table struct {
	source  *ir.Value // Uint8
	entries *ir.Value // the function's value at each level
}

// tableOf returns what is known of v, or a table with no source.
func (r *rewriter) tableOf(v *ir.Value) table {
	if t, ok := r.tables[v]; ok {
		return t
	}
	if v.DType != ir.Uint8 {
		return table{}
	}
	return table{v, ir.Apply(ir.Iota{DType: ir.Int32, N: ir.TableSize})[0].Cast(ir.Uint8)}
}

// tabulate returns the table of an elementwise op's result, if its operands are
// scalars and functions of one source.
func (r *rewriter) tabulate(op ir.Op, in []*ir.Value) (table, bool) {
	var source *ir.Value
	operands := make([]*ir.Value, len(in))
	for i, v := range in {
		if v.Rank() == 0 {
			operands[i] = v
			continue
		}
		t := r.tableOf(v)
		if t.source == nil || source != nil && t.source != source {
			return table{}, false
		}
		source = t.source
		operands[i] = t.entries
	}
	if source == nil {
		return table{}, false
	}
	return table{source, ir.Apply(op, operands...)[0]}, true
}

// lookedUp returns the levels of floats that are joined along their last axis, or nil if
// they have no tables or the device has no use for those.
func (r *rewriter) lookedUp(parts []*ir.Value, scale, zero *ir.Value) *ir.Value {
	var in []*ir.Value
	for _, part := range parts {
		t, ok := r.tabulate(ir.Quantize{}, []*ir.Value{part, scale, zero})
		if !ok {
			return nil
		}
		in = append(in, t.source, t.entries)
	}
	if !r.Supports(ir.Lookup{}, in) {
		return nil
	}
	v := ir.Apply(ir.Lookup{}, in...)[0]
	if len(parts) == 1 {
		r.tables[v] = table{in[0], in[1]}
	}
	return v
}
