package fused

import "github.com/volute-ml/volute/internal/intmath"

// allocate gives each register its place in the scratch memory, reusing those of
// dead ones so that the steps touch as few cache lines as they can.
func (c *compiler) allocate() {
	lastUse, shared := c.lifetimes()
	c.registers = make(map[slot]int, len(c.sizes))
	for _, s := range c.pinned {
		shared[s] = true
		if _, placed := c.registers[s]; !placed && c.sizes[s] > 0 {
			c.registers[s] = c.scratch
			c.scratch += intmath.RoundUp(c.sizes[s], cacheLine)
		}
	}
	free := map[int][]int{} // offsets by size
	for _, steps := range c.steps {
		for i := range steps {
			s := &steps[i]
			release := func(early bool) {
				for j, arg := range s.args {
					// An elementwise kernel may write over an operand of its own size.
					inPlace := s.apply != nil && s.scalars>>j&1 == 0 && c.sizes[arg] == c.sizes[s.dst]
					if size := c.sizes[arg]; size > 0 && lastUse[arg] == s && !shared[arg] && inPlace == early {
						free[size] = append(free[size], c.registers[arg])
						delete(lastUse, arg)
					}
				}
			}
			release(true)
			if _, placed := c.registers[s.dst]; !placed && c.sizes[s.dst] > 0 {
				size := c.sizes[s.dst]
				if n := len(free[size]); n > 0 && !shared[s.dst] {
					c.registers[s.dst], free[size] = free[size][n-1], free[size][:n-1]
				} else {
					c.registers[s.dst] = c.scratch
					c.scratch += intmath.RoundUp(size, cacheLine)
				}
			}
			release(false)
		}
	}
}

// lifetimes finds the last step that reads each slot, and the slots that several
// sections use. Sections interleave, so those slots are never dead.
func (c *compiler) lifetimes() (lastUse map[slot]*step, shared map[slot]bool) {
	lastUse, shared = map[slot]*step{}, map[slot]bool{}
	written := map[slot]int{}
	for section, steps := range c.steps {
		for i := range steps {
			for _, arg := range steps[i].args {
				lastUse[arg] = &steps[i]
				shared[arg] = shared[arg] || written[arg] != section
			}
			written[steps[i].dst] = section
		}
	}
	return lastUse, shared
}
