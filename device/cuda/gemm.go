package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/internal/ir"
)

// gemm returns the algorithm at a rank, from 0, in cuBLASLt's heuristic list.
// It declines past the list's end.
func (b *builder) gemm(p cublas.Problem, rank int) (cublas.Algorithm, error) {
	if p.In == ir.BFloat16 && b.gpu.Major < 8 {
		return cublas.Algorithm{}, declined("bfloat16 needs compute capability 8.0")
	}
	handle, err := b.blasHandle()
	if err != nil {
		return cublas.Algorithm{}, err
	}
	algorithms, err := borrow(b, b.gemms, p, func() ([]cublas.Algorithm, error) { return handle.Algorithms(p) })
	if err != nil {
		return cublas.Algorithm{}, err
	}
	if rank >= len(algorithms) {
		return cublas.Algorithm{}, declined("cuBLASLt offers %d algorithms", len(algorithms))
	}
	return algorithms[rank], nil
}

func (d *Device) blasHandle() (handle cublas.Handle, err error) {
	d.blasMu.Lock()
	defer d.blasMu.Unlock()
	if d.blas == 0 {
		d.blas, err = cublas.NewHandle()
	}
	return d.blas, err
}

// gemm records a matrix product. Products that may run at once need separate
// workspaces.
func (s *stream) gemm(a cublas.Algorithm, m cublas.Operands) error {
	return s.device.blas.Multiply(s.handle, a, m)
}
