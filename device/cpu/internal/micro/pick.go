package micro

import (
	"maps"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/isa"
)

// Column is one of the columns of several matrices.
type Column struct{ Matrix, Index int }

// Picking fills a matrix with columns of others, each as
//
//	Rectifier(x·Scale[j] + Bias[j])
//
// It reads whole vectors, so perhaps a little past what it needs.
type Picking struct {
	Dst         []float32
	Scale, Bias []float32 // both or neither
	Rectifier   Rectifier[float32]

	level       isa.Level
	columns     []Column
	sources     [][]float32
	widths      []int
	pieces      []pickPiece
	first, rows int // for the assembly
}

const mostLanes = 16

// pickPiece is the part of a vector of the result that one vector of a source holds.
type pickPiece struct {
	src    *float32 // in the first row
	stride int
	isLast int // 1 if it completes its vector
	order  [mostLanes]uint32
	keep   [mostLanes]uint32 // ones in its own lanes
}

// NewPicking returns the picking of some columns from row-major matrices of so many rows.
func NewPicking(level isa.Level, columns []Column, sources [][]float32, rows int) *Picking {
	k := New[float32](level)
	p := &Picking{level: k.level, columns: columns, sources: sources}
	for _, source := range sources {
		p.widths = append(p.widths, len(source)/rows)
	}
	for vector := range slices.Chunk(columns, k.lanes) {
		p.addPieces(k, vector)
	}
	return p
}

func (p *Picking) addPieces(k Kernels[float32], vector []Column) {
	missing := maps.Collect(slices.All(vector))
	for lane, column := range vector {
		if _, found := missing[lane]; !found {
			continue
		}
		piece := pickPiece{src: &p.sources[column.Matrix][column.Index], stride: p.widths[column.Matrix]}
		for to, other := range missing {
			if from := other.Index - column.Index; other.Matrix == column.Matrix && 0 <= from && from < k.lanes {
				piece.order[to] = k.laneNumber(from)
				piece.keep[to] = math.MaxUint32
				delete(missing, to)
			}
		}
		p.pieces = append(p.pieces, piece)
	}
	p.pieces[len(p.pieces)-1].isLast = 1
}

// Fill computes the rows [lo, hi).
func (p Picking) Fill(lo, hi int) {
	p.Dst = p.Dst[lo*len(p.columns):]
	p.first = lo
	p.rows = hi - lo
	if p.level != isa.Generic {
		pick(p.level, &p)
		return
	}
	for i := range p.rows {
		for j, column := range p.columns {
			x := p.sources[column.Matrix][(lo+i)*p.widths[column.Matrix]+column.Index]
			if p.Scale != nil {
				x = float32(x*p.Scale[j]) + p.Bias[j] // the conversion forbids fusing
			}
			p.Dst[i*len(p.columns)+j] = p.Rectifier.apply(x)
		}
	}
}
