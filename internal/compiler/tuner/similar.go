package tuner

import (
	"fmt"
	"math"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/autotune"
)

// maxStretch is the most that an extent may differ, as a factor, between two tasks of
// which one takes the other's winner.
const maxStretch = 4

// neighbours holds the tasks that a tuner has measured or found in the cache, by bucket.
type neighbours struct{ *lru.Cache[key, neighbour] }

type neighbour struct {
	kind    string
	extents []int
	winner  string
}

func newNeighbours() neighbours {
	known, _ := lru.New[key, neighbour](capacity) // fails only for a size below 1
	return neighbours{known}
}

// asNeighbour describes a job. Jobs of a kind differ in nothing but the extents of the
// operands that change between runs.
func (j *job) asNeighbour() neighbour {
	n := neighbour{winner: j.Winner}
	kind := []byte(j.Site)
	for _, call := range j.task {
		kind = append(kind, call.Op.Name()...)
		for i, t := range call.In {
			kind = append(kind, byte(t.DType), byte(t.Rank()))
			if call.IsStable(i) {
				kind = fmt.Append(kind, t)
			}
			n.extents = append(n.extents, t.Shape...)
		}
	}
	n.kind = string(kind)
	return n
}

func (all neighbours) note(j *job) {
	if (j.Source == autotune.Measured || j.Source == autotune.Cached) && !all.Contains(j.bucket) {
		all.Add(j.bucket, j.asNeighbour())
	}
}

// stretch returns the largest factor between an extent of n and the other's.
func (n neighbour) stretch(other neighbour) float64 {
	if n.kind != other.kind {
		return math.Inf(1)
	}
	largest := 1.0
	for i, a := range n.extents {
		b := other.extents[i]
		largest = max(largest, float64(max(a, b))/float64(max(min(a, b), 1)))
	}
	return largest
}

// borrow adopts the winner of the nearest known task, if there is one and it builds.
func (j *job) borrow() error {
	own := j.asNeighbour()
	nearest, least := -1, float64(maxStretch)
	for _, other := range j.tuner.tuned.Values() {
		stretch := own.stretch(other)
		if i := j.place(other.winner); stretch <= least && i >= 0 && j.Trials[i].Refusal == "" {
			nearest = i
			least = stretch
		}
	}
	if nearest < 0 {
		return nil
	}
	return j.adopt(nearest, autotune.Similar)
}

// races counts the measurements of all tuners in the process.
var races raceCount

// Measuring reports whether any tuner in the process is running candidates.
func Measuring() bool { return races.running.Load() > 0 }

type raceCount struct{ begun, running atomic.Int64 }

// watch begins a measurement, and returns a function that reports whether another has
// overlapped it.
func (c *raceCount) watch() (disturbed func() bool) {
	alone := c.running.Add(1) == 1
	begun := c.begun.Add(1)
	return func() bool { return !alone || c.begun.Load() != begun }
}

func (c *raceCount) leave() { c.running.Add(-1) }
