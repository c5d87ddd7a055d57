package train

import (
	"fmt"
	"html"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/volute-ml/volute/distributed"
	"github.com/volute-ml/volute/internal/files/atomicfile"
)

// The picture is a few lines of SVG. A plotting library would bring fonts and image
// formats into every program that trains.

type sample struct{ step, value float64 }

// curves holds the samples of some named numbers, in order of step.
type curves map[string][]sample

// cut drops what an earlier process recorded from a step on.
func (c curves) cut(name string, step float64) {
	for n := len(c[name]); n > 0 && c[name][n-1].step >= step; n-- {
		c[name] = c[name][:n-1]
	}
}

// add keeps a sample, if it is of a loss and can be drawn.
func (c curves) add(name string, s sample) {
	inspected := strings.HasPrefix(name, normsFolder) || strings.HasPrefix(name, meansFolder)
	if strings.Contains(name, "loss") && !inspected && !math.IsNaN(s.value) && !math.IsInf(s.value, 0) {
		c.cut(name, s.step)
		c[name] = append(c[name], s)
	}
}

// Draw writes an SVG picture of each number with "loss" in its name against the
// step, from all that the folder holds, so a resumed run is drawn whole. Among
// several ranks, only rank 0 does.
func (b *TensorBoard) Draw(path string) error {
	if distributed.Rank() != 0 {
		return nil
	}
	losses := curves{}
	if err := losses.read(b.Dir); err != nil {
		return err
	}
	maps.DeleteFunc(losses, func(_ string, series []sample) bool { return len(series) == 0 })
	if len(losses) == 0 {
		return fmt.Errorf("no loss has been recorded in %s, so there is no curve to draw", b.Dir)
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := io.WriteString(w, losses.draw())
		return err
	})
}

// thinned averages neighbours until there is at most one sample to a pixel. The
// last stays as it is.
func thinned(series []sample) (few []sample) {
	last := len(series) - 1
	for run := range slices.Chunk(series[:last], last/(plotRight-plotLeft)+1) {
		var sum sample
		for _, s := range run {
			sum = sample{sum.step + s.step, sum.value + s.value}
		}
		few = append(few, sample{sum.step / float64(len(run)), sum.value / float64(len(run))})
	}
	return append(few, series[last])
}

// The picture's size, and the edges of the plot within it.
const (
	curveWidth, curveHeight = 720, 420
	plotLeft, plotRight     = 70, curveWidth - 30
	plotTop, plotBottom     = 20, curveHeight - 50
)

// curveColours can be told apart with any kind of colour blindness.
var curveColours = []string{"#0072b2", "#d55e00", "#009e73", "#cc79a7"}

func (c curves) draw() string {
	var steps, values []float64
	for _, s := range slices.Concat(slices.Collect(maps.Values(c))...) {
		steps = append(steps, s.step)
		values = append(values, s.value)
	}
	x := newAxis(steps, 1, plotLeft, plotRight)
	y := newAxis(values, 0, plotBottom, plotTop)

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
	for i, name := range slices.Sorted(maps.Keys(c)) {
		colour := curveColours[i%len(curveColours)]
		var points []byte
		for _, s := range thinned(c[name]) {
			points = fmt.Appendf(points, "%.1f,%.1f ", x.at(s.step), y.at(s.value))
		}
		last := c[name][len(c[name])-1]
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
	gap = max(gap, (high-low)/7, math.Abs(high)*1e-5)
	if gap == 0 {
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
