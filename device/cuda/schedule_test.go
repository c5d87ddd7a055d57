package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDependencies(t *testing.T) {
	a, b, c, d := extent{0, 10}, extent{10, 20}, extent{20, 30}, extent{30, 40}
	moving := func(from, to extent) step {
		return step{kernel: &kernel{}, reads: []extent{from}, writes: []extent{to}}
	}
	alone := moving(a, d)
	alone.kernel.alone = true
	for name, test := range map[string]struct {
		steps []step
		want  [][]int
	}{
		"readers share":      {[]step{moving(a, b), moving(a, c)}, [][]int{nil, nil}},
		"read after write":   {[]step{moving(a, b), moving(extent{19, 20}, c)}, [][]int{nil, {0}}},
		"write after read":   {[]step{moving(a, b), moving(c, a)}, [][]int{nil, {0}}},
		"write after write":  {[]step{moving(a, b), moving(c, b)}, [][]int{nil, {0}}},
		"implied is dropped": {[]step{moving(a, b), moving(b, c), moving(c, b)}, [][]int{nil, {0}, {1}}},
		"alone":              {[]step{moving(a, b), moving(a, c), alone, moving(a, extent{50, 60})}, [][]int{nil, nil, {1, 0}, {2}}},
	} {
		assert.Equal(t, test.want, dependencies(test.steps), name)
	}
}
