package rnn

// The gradients of the cells. Each replaces sums by their gradients.

func (c *cell[T]) elmanGrad(t *tile[T], sums, dh rows[T]) {
	for r := range t.rows {
		a := t.of(sums, r)
		c.f.differentiate(t.temp(0), a)
		multiply(a, a, t.of(dh, r))
	}
}

// lstmGrad moves dc back over the step, and adds to the peepholes' gradient.
func (c *cell[T]) lstmGrad(t *tile[T], sums, state, dh, dc, dPeepholes rows[T]) {
	if c.fast != nil {
		c.fast.LSTMGrad(t.rows, t.units.len(), t.all(sums, 0), t.all(sums, 1), t.all(sums, 2), t.all(sums, 3),
			t.all(state, 0), t.all(dh, 0), t.all(dc, 0))
		return
	}
	i, f, g, o, next, out, outSlope := t.temp(0), t.temp(1), t.temp(2), t.temp(3), t.temp(4), t.temp(5), t.temp(6)
	for r := range t.rows {
		di, df, dg, do := t.gate(sums, r, 0), t.gate(sums, r, 1), t.gate(sums, r, 2), t.gate(sums, r, 3)
		old, d := t.of(state, r), t.of(dc, r)
		c.f.differentiate(i, di)
		c.f.differentiate(f, df)
		c.g.differentiate(g, dg)
		c.f.differentiate(o, do)
		c.advance(next, old, i, f, g)
		copy(outSlope, next)
		c.h.differentiate(out, outSlope)
		for j, dy := range t.of(dh, r) {
			do[j] *= dy * out[j]
			d[j] += dy * o[j] * outSlope[j]
		}
		c.peepGrad(t, dPeepholes, 2, do, next, d)
		for j, dNext := range d {
			if free := f[j]*old[j] + i[j]*g[j]; c.cellClip > 0 && max(free, -free) > c.cellClip {
				dNext = 0
			}
			if c.coupled {
				di[j], df[j] = di[j]*dNext*(g[j]-old[j]), 0
			} else {
				di[j], df[j] = di[j]*dNext*g[j], df[j]*dNext*old[j]
			}
			dg[j] *= dNext * i[j]
			d[j] = dNext * f[j]
		}
		c.peepGrad(t, dPeepholes, 0, di, old, d)
		c.peepGrad(t, dPeepholes, 1, df, old, d)
	}
}

func (c *cell[T]) peepGrad(t *tile[T], dPeepholes rows[T], peephole int, dSums, state, dState []T) {
	if c.peepholes.present() {
		addProduct(t.of(dPeepholes, peephole), dSums, state)
		addProduct(dState, dSums, t.of(c.peepholes, peephole))
	}
}

// gruGrad leaves in dh the part that bypasses the gates.
func (c *cell[T]) gruGrad(t *tile[T], fromX, fromH, h, dh rows[T]) {
	if c.fast != nil {
		c.fast.GRUGrad(t.rows, t.units.len(), t.all(fromX, 0), t.all(fromX, 1), t.all(fromX, 2),
			t.all(fromH, 0), t.all(fromH, 1), t.all(fromH, 2), t.all(h, 0), t.all(dh, 0))
		return
	}
	r := t.temp(2)
	for row := range t.rows {
		dr, dz, dn, hn := t.gate(fromX, row, 0), t.gate(fromX, row, 1), t.gate(fromX, row, 2), t.gate(fromH, row, 2)
		c.f.differentiate(r, sum(dr, dr, t.gate(fromH, row, 0)))
		sum(dz, dz, t.gate(fromH, row, 1))
		addProduct(dn, r, hn)
		c.blendGrad(t, dz, dn, t.of(h, row), t.of(dh, row))
		for j := range dr {
			dr[j] *= dn[j] * hn[j]
			hn[j] = dn[j] * r[j]
		}
		copy(t.gate(fromH, row, 0), dr)
		copy(t.gate(fromH, row, 1), dz)
	}
}

// blendGrad is the gradient of h' = z⊙h + (1-z)⊙n, given the sums of z and n.
func (c *cell[T]) blendGrad(t *tile[T], dz, dn, h, dh []T) {
	z, n := t.temp(0), t.temp(1)
	c.f.differentiate(z, dz)
	c.g.differentiate(n, dn)
	for j, d := range dh {
		dz[j] *= d * (h[j] - n[j])
		dn[j] *= d * (1 - z[j])
		dh[j] = d * z[j]
	}
}

// resetGrad replaces the gradient of r⊙h by that of h.
func (c *cell[T]) resetGrad(t *tile[T], sums, h, d rows[T]) {
	r := t.temp(0)
	for row := range t.rows {
		dr, dReset := t.of(sums, row), t.of(d, row)
		c.f.differentiate(r, dr)
		for j, old := range t.of(h, row) {
			dr[j] *= dReset[j] * old
			dReset[j] *= r[j]
		}
	}
}
