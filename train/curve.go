package train

import (
	"errors"
	"fmt"
	"html"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/volute-ml/volute/distributed"
	"github.com/volute-ml/volute/internal/atomicfile"
)

// Curve is a [Monitor] that draws each number with "loss" in its name against the
// step. The zero value is ready to use.
type Curve struct{ series map[string][]sample }

type sample struct{ step, value float64 }

// Record implements [Monitor].
func (c *Curve) Record(step int, values map[string]float64) error {
	if c.series == nil {
		c.series = map[string][]sample{}
	}
	for name, value := range values {
		if strings.Contains(name, "loss") && !math.IsNaN(value) && math.Abs(value) <= math.MaxFloat32 {
			c.series[name] = append(c.series[name], sample{float64(step), value})
		}
	}
	return nil
}

// Save writes the picture as SVG. Among several ranks, only rank 0 does.
func (c *Curve) Save(path string) error {
	switch {
	case distributed.Rank() != 0:
		return nil
	case len(c.series) == 0:
		return errors.New("no loss has been recorded, so there is no curve to draw")
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, c.draw())
		return err
	})
}

// The picture's size, and the edges of the plot within it.
const (
	curveWidth, curveHeight = 720, 420
	plotLeft, plotRight     = 70, curveWidth - 30
	plotTop, plotBottom     = 20, curveHeight - 50
)

// curveColours can be told apart with any kind of colour blindness.
var curveColours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7"}

func (c *Curve) draw() string {
	var steps, values []float64
	for _, s := range slices.Concat(slices.Collect(maps.Values(c.series))...) {
		steps, values = append(steps, s.step), append(values, s.value)
	}
	x, y := newAxis(steps, 1, plotLeft, plotRight), newAxis(values, 0, plotBottom, plotTop)

	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`, curveWidth, curveHeight)
	put(`<rect width="100%%" height="100%%" fill="white"/>`)
	put(`<text x="%d" y="%d" text-anchor="middle">step</text>`, (plotLeft+plotRight)/2, plotBottom+40)
	for _, tick := range x.ticks {
		put(`<text x="%.1f" y="%d" text-anchor="middle">%.0f</text>`, x.at(tick), plotBottom+20, tick)
	}
	for _, tick := range y.ticks {
		put(`<path d="M%d %.1fH%d" stroke="#ddd"/>`, plotLeft, y.at(tick), plotRight)
		put(`<text x="%d" y="%.1f" text-anchor="end">%s</text>`, plotLeft-8, y.at(tick)+4, strconv.FormatFloat(tick, 'g', 6, 64))
	}
	for i, name := range slices.Sorted(maps.Keys(c.series)) {
		colour, points := curveColours[i%len(curveColours)], []byte{}
		for _, s := range c.series[name] {
			points = fmt.Appendf(points, "%.1f,%.1f ", x.at(s.step), y.at(s.value))
		}
		last := c.series[name][len(c.series[name])-1]
		put(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, points, colour)
		put(`<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`, x.at(last.step), y.at(last.value), colour)
		put(`<text x="%d" y="%d" text-anchor="end" fill="%s">%s %.4g</text>`, plotRight-8, plotTop+20*(i+1), colour, markup(name), last.value)
	}
	put(`</svg>`)
	return svg.String()
}

// markup returns text as XML can hold it.
func markup(text string) string {
	quoted := strconv.Quote(text)
	return html.EscapeString(quoted[1 : len(quoted)-1])
}

// axis maps numbers to pixels, from its first tick to its last.
type axis struct {
	ticks    []float64
	from, to float64
}

// newAxis covers some numbers with round ones, at least a gap apart.
func newAxis(numbers []float64, gap, from, to float64) axis {
	low, high := slices.Min(numbers), slices.Max(numbers)
	if gap = max(gap, (high-low)/7, math.Abs(high)*1e-5); gap == 0 {
		gap = 1
	}
	decade := math.Pow(10, math.Floor(math.Log10(gap)))
	rounds := []float64{decade, 2 * decade, 5 * decade, 10 * decade, 20 * decade}
	gap = rounds[slices.IndexFunc(rounds, func(round float64) bool { return round >= gap })]
	a := axis{from: from, to: to}
	for n := math.Floor(low / gap); len(a.ticks) < 2 || (n-1)*gap < high; n++ {
		a.ticks = append(a.ticks, n*gap)
	}
	return a
}

func (a axis) at(number float64) float64 {
	return a.from + (a.to-a.from)*(number-a.ticks[0])/(a.ticks[len(a.ticks)-1]-a.ticks[0])
}
