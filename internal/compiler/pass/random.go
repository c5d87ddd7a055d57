package pass

import "github.com/volute-ml/volute/internal/ir"

// Seed replaces each [ir.Random] with a function of its place in the graph and
// of counter, a Uint64 scalar that must differ from run to run. It returns the
// new roots and whether there was any.
func Seed(roots []*ir.Value, counter *ir.Value) (seeded []*ir.Value, used bool) {
	if !(ir.Randoms | ir.NestedOps).Under(roots...) {
		return roots, false
	}
	var streams int64
	var base *ir.Value
	seeded = ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		refuseRandomWithin(n)
		if _, ok := n.Op.(ir.Stream); ok {
			return in[0].Node.In[:1] // the key of the numbers
		}
		op, ok := n.Op.(ir.Random)
		if !ok {
			return nil
		}
		if streams++; base == nil {
			base = mix(counter)
		}
		key := mix(ir.Add.Of(base, ir.Int(ir.Uint64, streams)))
		places := ir.Apply(ir.Iota{DType: ir.Uint32, N: op.Shape.Size()})[0]
		return one(ir.Uniform.Of(key, places.Reshape(op.Shape...)))
	})
	return seeded, streams > 0
}

// refuseRandomWithin fails if a body of n draws numbers. Its gradient runs the body again,
// and would draw others. That is why [ir.Scan.TakeRandom] draws a scan's beforehand.
func refuseRandomWithin(n *ir.Node) {
	op, ok := n.Op.(ir.Nested)
	if !ok {
		return
	}
	for _, body := range op.Bodies() {
		for _, inner := range ir.Sorted(body.Out...) {
			if _, draws := inner.Op.(ir.Random); draws {
				ir.Failf("%s: %s draws random numbers, as dropout does, in its body; draw them before it and pass them in", n.Site, op.Name())
			}
			refuseRandomWithin(inner)
		}
	}
}

// mix is the finalizer of SplitMix64.
func mix(x *ir.Value) *ir.Value {
	constant := func(c uint64) *ir.Value { return ir.Apply(ir.Scalar{DType: ir.Uint64, Bits: c})[0] }
	fold := func(x *ir.Value, shift uint64) *ir.Value { return ir.Xor.Of(x, ir.Shr.Of(x, constant(shift))) }
	x = ir.Mul.Of(fold(x, 30), constant(0xbf58476d1ce4e5b9))
	x = ir.Mul.Of(fold(x, 27), constant(0x94d049bb133111eb))
	return fold(x, 31)
}
