package conformance

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// MatMul describes a product of [M,K] by [K,N].
type MatMul struct {
	ir.MatMul
	DType          ir.DType
	Batch          int // 0 for plain matrices
	M, N, K        int
	Bias, Residual bool
}

// Case returns the product's case.
func (m MatMul) Case() Case {
	matrix := func(rows, columns int, swapped bool) ir.Type {
		if swapped {
			rows, columns = columns, rows
		}
		if m.Batch > 0 {
			return ir.TypeOf(m.DType, m.Batch, rows, columns)
		}
		return ir.TypeOf(m.DType, rows, columns)
	}
	c := Of(m.MatMul, matrix(m.M, m.K, m.TransA), matrix(m.K, m.N, m.TransB),
		when(m.Bias, ir.TypeOf(m.DType, m.N)), when(m.Residual, matrix(m.M, m.N, false)))
	letter := map[bool]string{false: "n", true: "t"}
	return c.Named("%dx%dx%dx%d-%s%s", max(m.Batch, 1), m.M, m.N, m.K, letter[m.TransA], letter[m.TransB])
}

func fixedMatMuls(d ir.DType) []Case {
	var cases []Case
	for _, size := range [][3]int{{1, 1, 1}, {1, 259, 131}, {67, 1, 35}, {64, 128, 64}, {131, 77, 529}, {5, 7, 4099}} {
		for layout := range 4 {
			op := ir.MatMul{TransA: layout&1 != 0, TransB: layout&2 != 0}
			cases = append(cases, MatMul{MatMul: op, DType: d, M: size[0], N: size[1], K: size[2]}.Case())
		}
	}
	dense := MatMul{MatMul: ir.MatMul{TransB: true, ReLU: true}, DType: d, M: 33, N: 72, K: 48, Bias: true}
	residual, batched := dense, dense
	residual.Residual, batched.Batch, batched.Residual = true, 3, true
	return slices.Concat(cases, []Case{
		dense.Case().Named("bias-relu"),
		dense.Case().Stable(1, ir.BiasOperand).Named("stable"),
		residual.Case().Named("residual"),
		batched.Case().Named("batched"),
	})
}

func randomMatMul(r random, d ir.DType) Case {
	c := MatMul{
		MatMul: ir.MatMul{TransA: r.oneIn(2), TransB: r.oneIn(2), ReLU: r.oneIn(3)},
		DType:  d, Batch: pick(r, 0, 0, 1, 4), M: r.extent(100), N: r.extent(150), K: r.extent(300),
		Bias: r.oneIn(2), Residual: r.oneIn(3),
	}.Case()
	if r.oneIn(3) {
		return c.Stable(r.IntN(2))
	}
	return c
}
