package micro

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Scheme is a form of Winograd's algorithm: a filter with FilterSide taps on each axis gives
// Tile outputs on each. It has two axes, or only the last if it is Flat.
type Scheme struct {
	Tile, FilterSide int
	Flat             bool
	kernels          [transformCount]int
}

// Side returns the extent of a spectrum: a tile on which filtering is a product
// element by element.
func (s Scheme) Side() int { return s.Tile + s.FilterSide - 1 }

// Mixes reports whether an output is made from inputs outside its window, which
// then cancel only to within rounding. In a tile of two, each output leaves out
// the one point of the spectrum that holds the input at the far end.
func (s Scheme) Mixes() bool { return s.Tile > 2 }

// Points returns the number of elements in a spectrum.
func (s Scheme) Points() int {
	if s.Flat {
		return s.Side()
	}
	return s.Side() * s.Side()
}

// Transform is a step of a scheme. It maps each tile X to M·X·Mᵀ, or each flat one to
// X·Mᵀ, for a matrix M of its own.
type Transform int

// The transforms.
const (
	Input      Transform = iota // from the input's pixels to a spectrum
	Filter                      // from taps to a spectrum
	Output                      // from a spectrum to the output's pixels
	OutputGrad                  // from the output's pixels to a spectrum
	FilterGrad                  // from a spectrum to taps
	transformCount
)

// Tiles is a row of tiles whose elements are vectors of channels. A single tile may
// be transformed in place.
type Tiles[T Float] struct {
	Count    int
	Channels int // in whole vectors, except for Output, which still reads whole ones

	Src, Dst                []T
	SrcTile, SrcRow, SrcCol int
	DstTile, DstRow, DstCol int

	// For Output alone: the image ends after Rows rows and, counting across the
	// tiles, Cols columns. Add is laid out as Dst but is not Dst.
	Rows, Cols int
	Bias, Add  []T
	Rectifier  Rectifier[T]
}

type tiles32 Tiles[float32]

// Transform applies a step of a scheme.
func (k Kernels[T]) Transform(s *Scheme, t Transform, p *Tiles[T]) {
	index := s.kernels[t]
	if k.level != isa.Generic {
		transform(k.level, index, (*tiles32)(unsafe.Pointer(p)))
		return
	}
	for tile := range p.Count {
		for c := range p.Channels {
			p.transform(transformMatrices[index], tile, c, s.Flat, t == Output)
		}
	}
}

var identity = [][]float32{{1}}

func (p *Tiles[T]) transform(m [][]float32, tile, channel int, flat, final bool) {
	var half [6][6]T
	src := p.Src[tile*p.SrcTile+channel:]
	down := m
	if flat {
		down = identity
	}
	for i, row := range down {
		for j := range m[0] {
			for k, w := range row {
				if w != 0 { // zero times NaN would leave its window
					half[i][j] += T(w) * src[k*p.SrcRow+j*p.SrcCol]
				}
			}
		}
	}
	for i := range down {
		for j, row := range m {
			var sum T
			for k, w := range row {
				if w != 0 {
					sum += T(w) * half[i][k]
				}
			}
			switch at := tile*p.DstTile + i*p.DstRow + j*p.DstCol + channel; {
			case !final:
				p.Dst[at] = sum
			case i < p.Rows && tile*len(m)+j < p.Cols:
				p.Dst[at] = finish(sum, p.Bias, channel, p.Add, at, &p.Rectifier)
			}
		}
	}
}
