package pass

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// Digest identifies a computation on variables, across graphs.
type Digest [sha256.Size]byte

// smallTable is the most elements that are worth keeping for a value which is
// larger than what it is computed from.
const smallTable = 1 << 16

// Hoist takes out of the graph the work that depends on variables alone, such
// as folding or transposing weights. It calls derive for each value that the
// rest needs, and uses the variable returned in its place.
//
// The 16-bit copy of a variable that the program updates is hoisted too. The
// caller must then keep that copy current.
func Hoist(roots []*ir.Value, updated map[ir.Storage]bool, derive func(Digest, *ir.Value) *ir.Value) []*ir.Value {
	h := hoister{newFixedValues(updated), derive, map[*ir.Node]*origin{}}
	out := ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if h.fixed.has(n.Out[0]) {
			return n.Out
		}
		if op, ok := n.Op.(ir.Map); ok && op.Fn == ir.Cast && op.To.IsHalf() {
			if master := unreshaped(in[0]); ir.StorageOf(master.Node) != nil {
				return one(h.variable(master.Cast(op.To)).Reshape(in[0].Shape...))
			}
		}
		for i, v := range n.In {
			if v != nil && h.fixed.has(v) {
				in[i] = h.hoist(v, isKernel(n.Op))
			}
		}
		return nil
	})
	for i, v := range roots {
		if h.fixed.has(v) {
			out[i] = h.hoist(v, false)
		}
	}
	return out
}

type hoister struct {
	fixed   fixedValues
	derive  func(Digest, *ir.Value) *ir.Value
	origins map[*ir.Node]*origin
}

// origin describes how a fixed node is computed.
type origin struct {
	digest  Digest
	largest int  // elements in the largest variable behind it
	costly  bool // whether it takes more than one fused loop
}

func unreshaped(v *ir.Value) *ir.Value {
	if _, ok := v.Node.Op.(ir.Reshape); ok {
		return v.Node.In[0]
	}
	return v
}

// hoist returns what stands in for a fixed value. A kernel wants a dense one.
func (h hoister) hoist(v *ir.Value, dense bool) *ir.Value {
	n := v.Node
	_, reshapes := n.Op.(ir.Reshape)
	switch {
	case v.Shape.Size() == 0 || ir.StorageOf(n) != nil:
		return v
	case reshapes:
		return n.With(h.hoist(n.In[0], dense))[0]
	case dense:
	case len(n.In) == 0:
		return v
	case ir.IsMovement(n.Op) || !h.origin(n).costly && v.Shape.Size() > max(h.origin(n).largest, smallTable):
		in := slices.Clone(n.In)
		for i, operand := range in {
			in[i] = h.hoist(operand, false)
		}
		return n.With(in...)[v.Index]
	}
	return h.variable(v)
}

func (h hoister) variable(v *ir.Value) *ir.Value {
	return h.derive(sha256.Sum256(binary.AppendUvarint(h.origin(v.Node).digest[:], uint64(v.Index))), v)
}

func (h hoister) origin(n *ir.Node) *origin {
	if o := h.origins[n]; o != nil {
		return o
	}
	_, reduces := n.Op.(ir.Reduce)
	o := &origin{costly: reduces || isKernel(n.Op)}
	var text []byte
	if variable := ir.StorageOf(n); variable != nil {
		text, o.largest = binary.AppendUvarint([]byte{0}, variable.ID()), n.Out[0].Shape.Size()
	} else {
		text = appendOp(nil, n.Op)
	}
	for _, v := range n.In {
		if text = append(text, ','); v != nil {
			from := h.origin(v.Node)
			text = binary.AppendUvarint(append(text, from.digest[:]...), uint64(v.Index))
			o.largest = max(o.largest, from.largest)
		}
	}
	o.digest = sha256.Sum256(text)
	h.origins[n] = o
	return o
}
