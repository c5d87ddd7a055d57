package stockops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// nearby is how many of the nodes before an operand are tried as its partner.
const nearby = 16

// checkOperands looks for a merged node that was asked for on other operands too,
// whose hash happened to collide. What shows that is an operand that was left unused,
// and on which the node's op does have the node's hash.
func (h history) checkOperands(all, merged gorgonia.Nodes) {
	// An op's form is the hash of all but its operands.
	type form struct {
		hash     uint32
		operands int
	}
	forms := map[form]*gorgonia.Node{}
	byHash := map[uint32]*gorgonia.Node{}
	for _, n := range merged {
		if count := len(Children(n)); count == 1 || count == 2 {
			forms[form{hashBeforeOperands(n), count}] = n
			byHash[n.Hashcode()] = n
		}
	}
	try := func(f form, operands ...*gorgonia.Node) {
		hash := f.hash
		for _, operand := range operands {
			hash = hashWord(hash, operand.Hashcode())
		}
		n := byHash[hash]
		if n == nil || hashBeforeOperands(n) != f.hash || slices.Equal(Children(n), operands) {
			return
		}
		if slices.EqualFunc(Children(n), operands, alike) {
			ir.Failf("Gorgonia has merged %s with the same op on other operands, since their hashes collide; "+
				"give an input another name, or use package ops", n.Name())
		}
	}
	for at, unused := range all {
		if len(h.uses[unused]) > 0 || !IsComputed(unused) || IsGradient(unused) {
			continue
		}
		partners := gorgonia.Nodes{unused}
		for _, n := range all[max(at-nearby, 0):at] {
			partners = append(append(partners, n), Children(n)...)
		}
		for f := range forms {
			if f.operands == 1 {
				try(f, unused)
				continue
			}
			for _, partner := range partners {
				try(f, unused, partner)
				try(f, partner, unused)
			}
		}
	}
}

func alike(a, b *gorgonia.Node) bool { return a.Dtype() == b.Dtype() && a.Shape().Eq(b.Shape()) }

// A node's hash is FNV-1a, and ends with its operands' hashes, low byte first.
const (
	fnvPrime   = 16777619
	fnvInverse = 899433627 // of the prime, modulo 2³²
)

func hashWord(hash, word uint32) uint32 {
	for shift := 0; shift < 32; shift += 8 {
		hash = (hash ^ word>>shift&0xff) * fnvPrime
	}
	return hash
}

// hashBeforeOperands undoes the last steps of a node's hash.
func hashBeforeOperands(n *gorgonia.Node) uint32 {
	hash := n.Hashcode()
	for _, operand := range slices.Backward(Children(n)) {
		for shift := 24; shift >= 0; shift -= 8 {
			hash = hash*fnvInverse ^ operand.Hashcode()>>shift&0xff
		}
	}
	return hash
}
