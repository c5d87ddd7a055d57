package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Transform is a step of Winograd's algorithm F(m×m, 3×3), for m of 2 or 4. It maps
// each square tile X to M·X·Mᵀ, for a matrix M of its own.
type Transform int

// The transforms. A spectrum is a tile of side m+2 on which filtering is a
// product element by element.
const (
	Input      Transform = iota // from m+2 pixels to a spectrum
	Filter                      // from 3 taps to a spectrum
	Output                      // from a spectrum to m pixels
	OutputGrad                  // from m pixels to a spectrum
	FilterGrad                  // from a spectrum to 3 taps
	transformCount
)

// Tiles is a row of tiles whose elements are vectors of channels. A single tile may
// be transformed in place.
type Tiles[T Float] struct {
	Count    int
	Channels int // in whole vectors

	Src, Dst                []T
	SrcTile, SrcRow, SrcCol int
	DstTile, DstRow, DstCol int

	// For Output alone: the image ends after Rows rows and, counting across the
	// tiles, Cols columns. Add is laid out as Dst but is not Dst.
	Rows, Cols int
	Bias, Add  []T
	ReLU       bool
}

type tiles32 Tiles[float32]

// Transform applies t for the tile size m.
func (k Kernels[T]) Transform(t Transform, m int, p *Tiles[T]) {
	index := int(t + transformCount*Transform(m/4))
	if k.level != isa.Generic {
		transform(k.level, index, (*tiles32)(unsafe.Pointer(p)))
		return
	}
	for tile := range p.Count {
		for c := range p.Channels {
			p.transform(transformMatrices[index], tile, c, t == Output)
		}
	}
}

func (p *Tiles[T]) transform(m [][]float32, tile, channel int, final bool) {
	var half [6][6]T
	src := p.Src[tile*p.SrcTile+channel:]
	for i, row := range m {
		for j := range row {
			for k, w := range row {
				half[i][j] += T(w) * src[k*p.SrcRow+j*p.SrcCol]
			}
		}
	}
	for i := range m {
		for j, row := range m {
			var sum T
			for k, w := range row {
				sum += T(w) * half[i][k]
			}
			switch at := tile*p.DstTile + i*p.DstRow + j*p.DstCol + channel; {
			case !final:
				p.Dst[at] = sum
			case i < p.Rows && tile*len(m)+j < p.Cols:
				p.Dst[at] = finish(sum, p.Bias, channel, p.Add, at, p.ReLU)
			}
		}
	}
}
