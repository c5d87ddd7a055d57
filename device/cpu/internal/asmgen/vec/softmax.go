package main

import "slices"

// softmaxKernels returns those of vec.Softmax.
func softmaxKernels() []kernel {
	return []kernel{
		byRow("Scale", []string{"dst", "src"}, []string{"factors"}, func(o operands, eachVector func(func())) {
			factor := o.repeat(o.pointer("factors"), word)
			eachVector(func() { o.set("dst", o.mul(o.get("src"), factor)) })
		}),
		byRow("Exponentiate", []string{"scores"}, []string{"peaks", "sums"}, func(o operands, eachVector func(func())) {
			peak := o.repeat(o.pointer("peaks"), word)
			o.sumInto("sums", eachVector, func() value {
				e := o.expOfNegative(o.sub(o.getOver("scores", -infinity), peak))
				o.set("scores", e)
				return e
			})
		}),
		byRow("Dot", []string{"a", "b"}, []string{"sums"}, func(o operands, eachVector func(func())) {
			o.sumInto("sums", eachVector, func() value { return o.mul(o.get("a"), o.get("b")) })
		}),
		byRow("Gradient", []string{"gradients", "weights"}, []string{"means"}, func(o operands, eachVector func(func())) {
			mean := o.repeat(o.pointer("means"), word)
			eachVector(func() { o.set("gradients", o.mul(o.sub(o.get("gradients"), mean), o.get("weights"))) })
		}),
	}
}

// byRow returns a kernel on some matrices, and on some columns that have a number for each row.
func byRow(field string, matrices, columns []string, row func(o operands, eachVector func(func()))) kernel {
	names := slices.Concat(matrices, columns)
	k := matrixKernel("softmax"+field, "softmax."+field, maxUnroll, names, nil)
	k.write = func(b *builder) {
		o := operands{b, names}
		o.eachRow(func() { row(o, operands{b, matrices}.along) })
	}
	return k
}

// sumInto stores the sum of a row's terms, which must be zeros past a tail.
func (o operands) sumInto(name string, eachVector func(func()), terms func() value) {
	totals := o.copies(o.unroll, 0)
	eachVector(func() { o.assign(totals[:o.width], o.add(terms(), totals[:o.width])) })
	total := fold{op: opAdd}.across(o.builder, totals)
	o.record(func(r []vreg) { o.t.storeFirstLane(place{base: o.pointer(name)}, r[0]) }, total[0])
}

// expOfNegative needs only one power of two, whose exponent is 0 below the normal numbers.
// That also spares the products that follow the slow arithmetic of subnormal ones.
func (b *builder) expOfNegative(x value) value {
	biased, r := b.reduce(b.op(opMax, b.float(-88), x), exponentBias)
	return b.mul(b.smallExp(r), b.powerOfTwo(biased))
}
