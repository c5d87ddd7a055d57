package main

// cellKernels returns the kernels of vec.Cells.
func cellKernels() []kernel {
	const unroll = 2
	gru := []string{"xr", "xz", "xn", "hr", "hz", "hn", "h"}
	return []kernel{
		matrixKernel("lstm", "Cells.LSTM", unroll, []string{"i", "f", "g", "o", "c", "h"}, writeLSTM),
		matrixKernel("lstmGrad", "Cells.LSTMGrad", unroll, []string{"i", "f", "g", "o", "c", "dh", "dc"}, writeLSTMGrad),
		matrixKernel("gru", "Cells.GRU", unroll, append(gru[:7:7], "next"), writeGRU),
		matrixKernel("gruGrad", "Cells.GRUGrad", unroll, append(gru[:7:7], "dh"), writeGRUGrad),
	}
}

// sigmoidSlope and tanhSlope take the function's value.
func (b *builder) sigmoidSlope(y value) value { return b.mul(y, b.sub(b.float(1), y)) }
func (b *builder) tanhSlope(y value) value    { return b.sub(b.float(1), b.mul(y, y)) }

// lstmState returns the first three gates and the next state.
func lstmState(o operands) (i, f, g, c value) {
	i, f, g = o.sigmoid(o.get("i")), o.sigmoid(o.get("f")), o.tanh(o.get("g"))
	return i, f, g, o.add(o.mul(f, o.get("c")), o.mul(i, g))
}

func writeLSTM(o operands) {
	_, _, _, c := lstmState(o)
	o.set("c", c)
	o.set("h", o.mul(o.sigmoid(o.get("o")), o.tanh(c)))
}

func writeLSTMGrad(o operands) {
	i, f, g, c := lstmState(o)
	gate, out, dh := o.sigmoid(o.get("o")), o.tanh(c), o.get("dh")
	o.set("o", o.mul(o.mul(dh, out), o.sigmoidSlope(gate)))
	dc := o.fma(o.mul(dh, gate), o.tanhSlope(out), o.get("dc"))
	o.set("i", o.mul(o.mul(dc, g), o.sigmoidSlope(i)))
	o.set("g", o.mul(o.mul(dc, i), o.tanhSlope(g)))
	o.set("f", o.mul(o.mul(dc, o.get("c")), o.sigmoidSlope(f)))
	o.set("dc", o.mul(dc, f))
}

func gruGates(o operands) (r, z, n value) {
	r, z = o.sigmoid(o.add(o.get("xr"), o.get("hr"))), o.sigmoid(o.add(o.get("xz"), o.get("hz")))
	return r, z, o.tanh(o.add(o.get("xn"), o.mul(r, o.get("hn"))))
}

func writeGRU(o operands) {
	_, z, n := gruGates(o)
	o.set("next", o.add(n, o.mul(z, o.sub(o.get("h"), n))))
}

func writeGRUGrad(o operands) {
	r, z, n := gruGates(o)
	dh := o.get("dh")
	dz := o.mul(o.mul(dh, o.sub(o.get("h"), n)), o.sigmoidSlope(z))
	o.set("xz", dz)
	o.set("hz", dz)
	dn := o.mul(o.mul(dh, o.sub(o.float(1), z)), o.tanhSlope(n))
	o.set("dh", o.mul(dh, z))
	o.set("xn", dn)
	dr := o.mul(o.mul(dn, o.get("hn")), o.sigmoidSlope(r))
	o.set("xr", dr)
	o.set("hr", dr)
	o.set("hn", o.mul(dn, r))
}
