package decode

import (
	"math"
	"slices"
	"sort"
)

var impossible = math.Inf(-1)

// logAdd returns log(eᵃ + eᵇ).
func logAdd(a, b float64) float64 {
	if a < b {
		a, b = b, a
	}
	if b == impossible {
		return a
	}
	return a + math.Log1p(math.Exp(b-a))
}

// prefix is a sequence of labels, as a node of a tree: a shorter one and its last label.
type prefix struct {
	parent *prefix
	label  int32
}

// candidate is a prefix, with the log-probabilities of the alignments that spell it.
type candidate struct {
	prefix
	afterBlank, afterLabel float64 // of those that end in a blank, and in its last label
	total                  float64
}

// before returns the log-probability of the alignments in which label would be a new one.
func (c candidate) before(label int32) float64 {
	if label == c.label {
		return c.afterBlank
	}
	return c.total
}

// prefixSearch is CTC's beam search over one row.
type prefixSearch struct {
	blank      int32
	width      int
	beam, next []candidate        // the likeliest first
	nodes      map[prefix]*prefix // gives each prefix one address, so that equal ones compare equal
	places     map[prefix]int     // in the beam
	likeliest  []int32
}

func newPrefixSearch(blank int32, width int) *prefixSearch {
	return &prefixSearch{
		blank:  blank,
		width:  width,
		beam:   []candidate{{prefix: prefix{label: blank}, afterLabel: impossible}},
		nodes:  map[prefix]*prefix{},
		places: map[prefix]int{},
	}
}

func (s *prefixSearch) advance(step []float32) {
	clear(s.places)
	for i, c := range s.beam {
		s.places[c.prefix] = i
	}
	s.next = s.next[:0]
	for _, c := range s.beam {
		s.offer(s.stay(c, step))
	}
	s.rankLabels(step)
	for _, c := range s.beam {
		s.extend(c, step)
	}
	s.beam, s.next = s.next, s.beam
}

// stay returns a prefix of the beam after one more step, however that reaches it.
func (s *prefixSearch) stay(c candidate, step []float32) candidate {
	reaching := c.afterLabel
	if c.parent != nil {
		if at, kept := s.places[*c.parent]; kept {
			reaching = logAdd(reaching, s.beam[at].before(c.label))
		}
	}
	c.afterBlank = c.total + float64(step[s.blank])
	c.afterLabel = reaching + float64(step[c.label])
	c.total = logAdd(c.afterBlank, c.afterLabel)
	return c
}

// extend offers the prefixes that are one label longer than c, and not in the beam.
func (s *prefixSearch) extend(c candidate, step []float32) {
	for _, label := range s.likeliest {
		if c.total+float64(step[label]) <= s.threshold() {
			return
		}
		if s.nodes[c.prefix] == nil {
			s.nodes[c.prefix] = new(c.prefix)
		}
		longer := prefix{s.nodes[c.prefix], label}
		if _, kept := s.places[longer]; !kept {
			score := c.before(label) + float64(step[label])
			s.offer(candidate{prefix: longer, afterBlank: impossible, afterLabel: score, total: score})
		}
	}
}

// threshold returns what a candidate must beat to enter the next beam.
func (s *prefixSearch) threshold() float64 {
	if len(s.next) < s.width {
		return impossible
	}
	return s.next[s.width-1].total
}

func (s *prefixSearch) offer(c candidate) {
	if c.total > s.threshold() {
		s.next = ranked(s.next, c, s.width, func(c candidate) float64 { return c.total })
	}
}

// rankLabels lists the labels that could fill the beam from one prefix: one more than its
// width, since a repeat of the last label may count for less. No other can enter it.
func (s *prefixSearch) rankLabels(step []float32) {
	s.likeliest = s.likeliest[:0]
	for label, score := range step {
		full := len(s.likeliest) > s.width
		if int32(label) != s.blank && (!full || score > step[s.likeliest[s.width]]) {
			s.likeliest = ranked(s.likeliest, int32(label), s.width+1, func(label int32) float64 { return float64(step[label]) })
		}
	}
}

// ranked inserts an item into a list that runs from the highest score down, and cuts it to a limit.
func ranked[T any](list []T, item T, limit int, score func(T) float64) []T {
	own := score(item)
	at := sort.Search(len(list), func(i int) bool { return score(list[i]) < own })
	list = slices.Insert(list, at, item)
	return list[:min(len(list), limit)]
}

func (s *prefixSearch) hypotheses() []Hypothesis {
	hypotheses := make([]Hypothesis, len(s.beam))
	for i, c := range s.beam {
		var labels []int32
		for p := c.prefix; p.parent != nil; p = *p.parent {
			labels = append(labels, p.label)
		}
		slices.Reverse(labels)
		hypotheses[i] = Hypothesis{Labels: labels, Score: c.total}
	}
	return hypotheses
}
