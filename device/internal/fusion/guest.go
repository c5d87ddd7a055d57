package fusion

import (
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Guest is a loop of an [ir.Joint], as CUDA C for the kernel that runs it. That kernel goes
// through a matrix of pixels by channels, and guest.cuh has what it sees of the loop.
// Nil is no loop.
type Guest struct {
	loop
	side     side
	channels int
	reach    []reach // of each register
	// passed is the result that a loop before the kernel hands to it, or the operand that one after it is handed.
	passed int
	keeps  bool // whether a loop before the kernel stores that result too

	code      string
	arguments arguments
}

// side names a guest's struct.
type side string

const (
	before side = "Before"
	after  side = "After"
)

// reach says which elements share a register's value.
type reach int

const (
	everywhere reach = iota
	ofChannel
	ofElement
)

// guestVector is the most channels that a kernel takes at a time.
const guestVector = 8

// Guests holds a joint's loops. Either may be nil.
type Guests struct{ Before, After *Guest }

// GuestsOf returns a joint's loops, and reports whether a kernel can run them.
func GuestsOf(op ir.Joint) (g Guests, ok bool) {
	if op.Before.Present() {
		g.Before = newGuest(op.Before, before, op.Feed, op.Core.In[op.Fed()])
		g.Before.keeps = op.KeepsFeed
		if !g.Before.plan() || len(g.Before.Sums()) > 0 {
			return g, false
		}
	}
	if op.After.Present() {
		g.After = newGuest(op.After, after, op.Drain, op.Core.Out[0])
		return g, g.After.plan()
	}
	return g, true
}

// Source returns the structs Before and After. It needs the index and scalar headers, and guest.cuh.
func (g Guests) Source() string {
	text := g.Before.declaration(before) + g.After.declaration(after)
	return sigmoidFor(text) + text
}

func (g *Guest) declaration(s side) string {
	if g == nil {
		return "typedef NoLoop " + string(s) + ";\n"
	}
	return g.code
}

// Argument returns the value of the loop's struct, given the addresses of its operands and then its results.
func (g *Guest) Argument(addresses []uint64) []byte {
	if g == nil || len(g.arguments.data) == 0 {
		return make([]byte, 8) // even an empty struct has a size
	}
	return g.arguments.value(addresses)
}

// Sums returns the stores that add up each channel. The kernel yields their parts.
func (g *Guest) Sums() []ir.Store {
	if g == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(g.Stores), func(s ir.Store) bool { return !reduces(s) })
}

// IsSampled reports whether the loop reads the first pixel of the kernel's result at every pixel.
func (g *Guest) IsSampled() bool {
	return g != nil && slices.ContainsFunc(g.registers(ofChannel), g.isGiven)
}

// LoadedBytes returns what the loop reads from memory for each element.
func (g *Guest) LoadedBytes() (bytes int) {
	if g == nil {
		return 0
	}
	for _, r := range g.fetched() {
		bytes += g.in[g.Body[r].Access.Operand].dtype.Size()
	}
	return bytes
}

// ChannelBytes returns the size of the loop's struct Channel.
func (g *Guest) ChannelBytes() int {
	if g == nil {
		return 1
	}
	return intmath.RoundUp(max(len(g.hoisted()), 1)*wordBytes, g.channelAlignment())
}

func newGuest(p ir.Part, s side, passed int, between ir.Type) *Guest {
	arrays := arraysOf(p.In, p.Out)
	channels := between.Shape[between.Rank()-1]
	return &Guest{loop: loop{p.Loop(), arrays[:len(p.In)], arrays[len(p.In):]}, side: s, passed: passed, channels: channels}
}

// plan writes the code, if the loop's accesses suit a kernel.
func (g *Guest) plan() bool {
	if g.Row != nil || !g.placeRegisters() || slices.ContainsFunc(g.Stores, g.isOdd) {
		return false
	}
	if slices.ContainsFunc(g.hoisted(), func(r int) bool { return g.Body[r].DType.Size() > wordBytes }) {
		return false
	}
	g.write()
	return true
}

const wordBytes = 4

// channelAlignment lets a struct Channel move in the widest words that it fills.
func (g *Guest) channelAlignment() int {
	switch len(g.hoisted()) {
	case 0, 1:
		return wordBytes
	case 2:
		return 2 * wordBytes
	default:
		return 4 * wordBytes
	}
}

func (g *Guest) placeRegisters() bool {
	g.reach = make([]reach, len(g.Body))
	for r, in := range g.Body {
		switch {
		case in.Fn == ir.Index || in.Indirections != nil:
			return false
		case in.Fn != ir.Load:
			for _, source := range sources(in) {
				g.reach[r] = max(g.reach[r], g.reach[source])
			}
		case g.isGiven(r) && in.Access.Offset != 0:
			return false
		case g.isDense(in.Access, g.in), g.isOfImage(in.Access) && !g.isGiven(r):
			g.reach[r] = ofElement
		case !g.isOfChannel(in.Access), g.isGiven(r) && in.Access.Strides[g.inner()] != 1:
			return false
		default:
			g.reach[r] = ofChannel
		}
	}
	return true
}

// isOdd reports whether a store is neither of each element, nor a sum of each channel.
func (g *Guest) isOdd(s ir.Store) bool {
	if !reduces(s) {
		isFed := g.side == before && s.Access.Operand == g.passed
		return !g.isDense(s.Access, g.out) || isFed && s.Access.Offset != 0
	}
	isSum := s.Reduce == ir.Add && g.Body[s.Register].DType.Compute() == ir.Float32
	return !isSum || !g.isOfChannel(s.Access) || s.Access.Strides[g.inner()] == 0
}

// isGiven reports whether a register loads the kernel's result.
func (g *Guest) isGiven(r int) bool {
	return g.side == after && g.Body[r].Fn == ir.Load && g.Body[r].Access.Operand == g.passed
}

// isDense reports whether an access goes through a tensor as the kernel goes through its own.
func (g *Guest) isDense(a ir.Access, arrays []array) bool {
	return slices.Equal(a.Strides, g.Shape.Strides()) && takesVectors(a, arrays)
}

// isOfImage reports whether a load has a row of channels for each image, as a gate has.
func (g *Guest) isOfImage(a ir.Access) bool {
	return slices.Equal(a.Strides, []int{g.channels, 0, 1}) && g.Shape[2] == g.channels && takesVectors(a, g.in)
}

// takesVectors reports whether an access is to floats that start at a whole vector.
func takesVectors(a ir.Access, arrays []array) bool {
	return a.Offset%guestVector == 0 && arrays[a.Operand].dtype.Compute() == ir.Float32
}

// isOfChannel reports whether an access is the same at all pixels.
func (g *Guest) isOfChannel(a ir.Access) bool {
	return !moves(a, ir.Axes(g.inner())) && (a.Strides[g.inner()] == 0 || g.Shape[g.inner()] == g.channels)
}

// hoisted returns the registers of a channel that its elements need.
func (g *Guest) hoisted() []int {
	needed := make([]bool, len(g.Body))
	for r, in := range g.Body {
		for _, source := range sources(in) {
			needed[source] = needed[source] || g.reach[r] == ofElement
		}
	}
	for _, s := range g.Stores {
		needed[s.Register] = true
	}
	return slices.DeleteFunc(g.registers(ofChannel), func(r int) bool { return !needed[r] })
}

func (g *Guest) registers(of reach) []int {
	return slices.DeleteFunc(ir.Axes(len(g.Body)), func(r int) bool { return g.reach[r] != of })
}

// fetched returns the registers that load an element from memory.
func (g *Guest) fetched() []int {
	return slices.DeleteFunc(g.registers(ofElement), func(r int) bool { return g.Body[r].Fn != ir.Load || g.isGiven(r) })
}
