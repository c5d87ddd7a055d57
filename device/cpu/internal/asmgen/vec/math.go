package main

import "math"

// The polynomials are minimax fits or Taylor series. Each function is within a few units in the
// last place, and passes a NaN on.

const (
	signBit      = 1 << 31
	mantissaBits = 23
	exponentBias = 127
	rounder      = 3 << (mantissaBits - 1) // adding it leaves no fraction
	// ln2High has few bits, so that its product with an exponent is exact.
	ln2High = 0.693145751953125
	ln2Low  = math.Ln2 - ln2High
)

var infinity = float32(math.Inf(1))

func (b *builder) abs(x value) value { return b.op(opAnd, b.bits(signBit-1), x) }

func (b *builder) negate(x value) value { return b.op(opXor, b.bits(signBit), x) }

func (b *builder) relu(x value) value { return b.op(opMax, b.float(0), x) }

func (b *builder) sign(x value) value {
	return b.choose(less, b.float(0), x, b.float(1), b.choose(less, x, b.float(0), b.float(-1), x))
}

func (b *builder) clamp(x value, low, high float32) value {
	x = b.op(opMax, b.float(low), x)
	return b.op(opMin, b.float(high), x)
}

// extreme is opMax or opMin with a NaN in either operand passed on.
func (b *builder) extreme(op opcode, x, y value) value {
	return b.choose(equal, x, x, b.op(op, x, y), x)
}

// polynomial takes its coefficients from the constant term up.
func (b *builder) polynomial(x value, coefficients ...float32) value {
	last := len(coefficients) - 1
	p := b.float(coefficients[last])
	for i := last - 1; i >= 0; i-- {
		p = b.fma(p, x, b.float(coefficients[i]))
	}
	return p
}

// reduce splits x into n·ln 2 + r. The low bits of biased hold n + bias, so
// shifting it into the exponent makes a power of two.
func (b *builder) reduce(x value, bias float32) (biased, r value) {
	biased = b.fma(x, b.float(math.Log2E), b.float(rounder+bias))
	n := b.sub(biased, b.float(rounder+bias))
	r = b.fma(n, b.float(-ln2High), x)
	return biased, b.fma(n, b.float(-ln2Low), r)
}

func (b *builder) powerOfTwo(biased value) value { return b.shift(opShiftLeft, biased, mantissaBits) }

// expTerms is (eʳ - 1 - r)/r² for |r| ≤ ln 2 / 2.
var expTerms = []float32{0.499999981, 0.166665432, 0.0416672018, 0.00836658047, 0.00138825101}

func (b *builder) smallExp(r value) value {
	return b.polynomial(r, append([]float32{1, 1}, expTerms...)...)
}

func (b *builder) smallExpm1(r value) value {
	return b.fma(b.polynomial(r, expTerms...), b.mul(r, r), r)
}

func (b *builder) exp(x value) value {
	biased, r := b.reduce(b.clamp(x, -104, 89), 2*exponentBias)
	return b.scale(b.smallExp(r), biased)
}

// scale multiplies by a power of two whose exponent has twice the bias. It takes two
// steps, since one power cannot span the range.
func (b *builder) scale(x, biased value) value {
	first := b.shift(opShiftRight, biased, 1)
	second := b.op(opSubInt, biased, first)
	return b.mul(b.mul(x, b.powerOfTwo(first)), b.powerOfTwo(second))
}

// expm1 computes half its result, which cannot overflow early.
func (b *builder) expm1(x value) value {
	biased, r := b.reduce(b.clamp(x, -20, 89), exponentBias-1)
	scale := b.powerOfTwo(biased)
	halved := b.fma(b.smallExpm1(r), scale, b.sub(scale, b.float(0.5)))
	return b.add(halved, halved)
}

// sigmoid relies on 2¹²⁸ being infinity, which makes it 0.
func (b *builder) sigmoid(x value) value {
	biased, r := b.reduce(b.clamp(b.negate(x), -87, 89), exponentBias)
	divisor := b.fma(b.smallExp(r), b.powerOfTwo(biased), b.float(1))
	return b.div(b.float(1), divisor)
}

// tanh is e/(e+2) for e = expm1(2x), which loses nothing near 0.
func (b *builder) tanh(x value) value {
	biased, r := b.reduce(b.clamp(b.add(x, x), -20, 20), exponentBias)
	q, scale := b.smallExpm1(r), b.powerOfTwo(biased)
	e := b.fma(q, scale, b.sub(scale, b.float(1)))
	return b.div(e, b.add(e, b.float(2)))
}

// logParts splits a positive x into 2ⁿ(1+f), with 1+f within √2 of 1. It returns n, and
// the logarithm of 1+f by the series of 2·atanh(f/(2+f)).
func (b *builder) logParts(x value) (n, y value) {
	const smallestNormal, lift = 0x1p-126, mantissaBits
	lifted := b.choose(less, x, b.float(smallestNormal), b.mul(x, b.float(1<<lift)), x)
	exponent := b.shift(opShiftRightSigned, b.op(opSubInt, lifted, b.float(math.Sqrt2/2)), mantissaBits)
	f := b.sub(b.op(opSubInt, lifted, b.powerOfTwo(exponent)), b.float(1))
	n = b.op(opToFloat, exponent)
	n = b.choose(less, x, b.float(smallestNormal), b.sub(n, b.float(lift)), n)

	s := b.div(f, b.add(f, b.float(2)))
	square := b.mul(s, s)
	rest := b.mul(square, b.polynomial(square, 2.0/3, 2.0/5, 2.0/7, 2.0/9))
	return n, b.fma(s, b.sub(rest, f), f) // 2s is f - s·f, whose larger term is exact
}

func (b *builder) log(x value) value {
	return b.withLogLimits(x, b.plainLog(x))
}

// plainLog takes an x that is positive and finite.
func (b *builder) plainLog(x value) value {
	n, y := b.logParts(x)
	return b.fma(n, b.float(ln2High), b.fma(n, b.float(ln2Low), y))
}

// withLogLimits returns y where x is positive and finite, and elsewhere the logarithm of x.
func (b *builder) withLogLimits(x, y value) value {
	y = b.choose(less, x, b.float(infinity), y, x)
	y = b.choose(less, x, b.float(0), b.float(float32(math.NaN())), y)
	return b.choose(equal, x, b.float(0), b.float(-infinity), y)
}

// log1p corrects for what rounding 1+x lost.
func (b *builder) log1p(x value) value {
	y := b.plainLog(b.add(x, b.float(1)))
	u := b.add(x, b.float(1)) // again, which spares a register
	y = b.withLogLimits(u, y)
	lost := b.div(b.sub(x, b.sub(u, b.float(1))), u)
	return b.choose(equal, lost, lost, b.add(y, lost), y)
}

// softplus is max(x, 0) + log(1+t) for t = exp(-|x|), which is at most 1.
func (b *builder) softplus(x value) value {
	t := b.exp(b.op(opOr, b.bits(signBit), x))
	ratio := b.polynomial(t, 1, -0.499999225, 0.333302051, -0.249553785, 0.196789086,
		-0.153080612, 0.106008776, -0.0568829514, 0.019791102, -0.00322727091)
	return b.fma(t, ratio, b.relu(x))
}

// pow takes an exponent between -3 and 3 that is not whole. Its product with n is kept
// exactly, in two floats, since rounding that would cost the result n times as much.
func (b *builder) pow(x, y value) value {
	size := b.abs(x)
	n, rest := b.logParts(size)
	high := b.mul(y, n)
	low := b.fma(y, n, b.negate(high))
	high = b.clamp(high, -170, 140)
	biased := b.add(b.fma(b.mul(y, rest), b.float(math.Log2E), high), b.float(rounder+2*exponentBias))
	fraction := b.sub(high, b.sub(biased, b.float(rounder+2*exponentBias)))
	r := b.fma(fraction, b.float(ln2High), b.fma(y, rest, b.fma(fraction, b.float(ln2Low), b.mul(low, b.float(math.Ln2)))))
	power := b.scale(b.smallExp(r), biased)

	power = b.choose(less, b.float(0), x, power, b.float(float32(math.NaN())))
	power = b.choose(equal, size, b.float(0), b.choose(less, y, b.float(0), b.float(infinity), size), power)
	return b.choose(equal, size, b.float(infinity), b.choose(less, y, b.float(0), b.float(0), size), power)
}

// atan takes off the nearest multiple of π/4, and sums the series of what is left.
func (b *builder) atan(x value) value {
	size := b.abs(x)
	byOctant := func(near, middle, far value) value {
		return b.choose(less, b.float(math.Sqrt2+1), size, far, b.choose(less, b.float(math.Sqrt2-1), size, middle, near))
	}
	r := b.div(byOctant(size, b.sub(size, b.float(1)), b.float(-1)), byOctant(b.float(1), b.add(size, b.float(1)), size))
	square := b.mul(r, r)
	y := b.fma(b.mul(r, square), b.polynomial(square, -1.0/3, 1.0/5, -1.0/7, 1.0/9, -1.0/11, 1.0/13, -1.0/15, 1.0/17), r)
	y = b.add(y, byOctant(b.float(0), b.float(math.Pi/4), b.float(math.Pi/2)))
	return b.op(opOr, y, b.op(opAnd, b.bits(signBit), x))
}

// erf is an odd polynomial up to 1, and beyond that 1 minus the exponential of
// another.
func (b *builder) erf(x value) value {
	size := b.op(opMin, b.float(4), b.abs(x))
	logRest := b.polynomial(size, -0.000354686367, -1.12703595, -0.638232749, -0.103030954, 0.0218021051, -0.00293876529, 0.000185483888)
	biased, r := b.reduce(logRest, exponentBias)
	far := b.sub(b.float(1), b.mul(b.smallExp(r), b.powerOfTwo(biased)))
	far = b.op(opOr, far, b.op(opAnd, b.bits(signBit), x))
	near := b.polynomial(b.mul(x, x), 1.12837917, -0.376126258, 0.112835848, -0.0268538016, 0.0051883106, -0.000801005829, 7.85344829e-05)
	return b.choose(less, b.float(1), size, far, b.mul(near, x))
}

// sine returns sin(x + quarters·π/2), for |x| up to 2¹⁶.
func (b *builder) sine(x value, quarters float32) value {
	const first, second = float64(float32(math.Pi / 2)), float64(float32(math.Pi/2 - float64(float32(math.Pi/2))))
	const third = -1.7151245e-15 // what those two leave of π/2
	turns := b.fma(x, b.float(2/math.Pi), b.float(rounder+quarters))
	n, r := b.sub(turns, b.float(rounder+quarters)), x
	for _, part := range []float64{first, second, third} {
		r = b.fma(n, b.float(float32(-part)), r)
	}
	square := b.mul(r, r)
	sin := b.fma(b.mul(r, square), b.polynomial(square, -1.0/6, 1.0/120, -1.0/5040, 1.0/362880), r)
	cos := b.polynomial(square, 1, -1.0/2, 1.0/24, -1.0/720, 1.0/40320, -1.0/3628800)
	y := b.choose(equalInt, b.op(opAnd, turns, b.bits(1)), b.bits(0), sin, cos)
	return b.op(opXor, y, b.shift(opShiftLeft, b.shift(opShiftRight, turns, 1), 31))
}

// uniform is ir.UniformAt, given the halves of the key.
func (b *builder) uniform(low, counter, high value) value {
	fold := func(x value, by int) value { return b.op(opXor, x, b.shift(opShiftRight, x, by)) }
	mix := func(x value) value {
		x = b.op(opMulInt, fold(x, 16), b.bits(0x7feb352d))
		return fold(b.op(opMulInt, fold(x, 15), b.bits(0x846ca68b)), 16)
	}
	hash := mix(b.op(opAddInt, mix(b.op(opXor, counter, low)), high))
	return b.mul(b.op(opToFloat, b.shift(opShiftRight, hash, 8)), b.float(0x1p-24))
}

// bfloat16 is ir.BFloat16Bits.
func (b *builder) bfloat16(x value) value {
	top := b.shift(opShiftRight, x, 16)
	rounded := b.op(opAddInt, b.op(opAddInt, x, b.bits(0x7fff)), b.op(opAnd, top, b.bits(1)))
	return b.choose(equal, x, x, b.shift(opShiftRight, rounded, 16), b.op(opOr, top, b.bits(0x40)))
}

func (b *builder) widenBFloat16(x value) value { return b.shift(opShiftLeft, x, 16) }
