package train

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/volute-ml/volute/distributed"
	"github.com/volute-ml/volute/internal/files/printable"
)

// The least times between lines in a log and between frames of a bar, the last apart.
const (
	logInterval = 5 * time.Second
	barInterval = 50 * time.Millisecond
)

// progress shows how one call of Fit is going: as a bar on a terminal, and as
// plain lines anywhere else. Failing to show it does not stop training.
type progress struct {
	w     io.Writer // nil shows nothing
	total int       // steps, or 0 if that is not known
	bar   *progressbar.ProgressBar

	// The rate is measured from the first report, which leaves compiling out.
	first, last point
	logged      time.Time
	unlogged    string
}

type point struct {
	step int
	time time.Time
}

func (p *progress) start(step int) {
	*p = progress{w: p.w, total: p.total, first: point{step, time.Now()}}
	// A launcher may pose as a terminal wherever its own output goes.
	if file, ok := p.w.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) || distributed.Launched() {
		return
	}
	total := p.total
	if total == 0 {
		total = -1 // a spinner
	}
	p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.w), progressbar.OptionSetWidth(20),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionShowDescriptionAtLineEnd())
}

func (p *progress) show(m Metrics) {
	if p.w == nil {
		return
	}
	now := point{m.Step, time.Now()}
	line := p.describe(m, now)
	if p.last.time.IsZero() {
		p.first = now
	}
	p.last = now
	switch {
	case p.bar != nil:
		if now.time.Sub(p.logged) >= barInterval || m.Step == p.total {
			p.bar.Describe(line)
			_ = p.bar.Set(m.Step)
			p.logged = now.time
		}
	case now.time.Sub(p.logged) >= logInterval:
		fmt.Fprintln(p.w, line)
		p.logged = now.time
		p.unlogged = ""
	default:
		p.unlogged = line
	}
}

func (p *progress) describe(m Metrics, now point) string {
	numbers := fmt.Sprintf("loss %.4f%s", m.Loss, listed(m.Outputs))
	rate := float64(now.step-p.first.step) / max(now.time.Sub(p.first.time), time.Microsecond).Seconds()
	if p.total == 0 || rate <= 0 {
		return fmt.Sprintf("step %d  %s  %.1f steps/s", now.step, numbers, rate)
	}
	left := time.Duration(float64(p.total-now.step) / rate * float64(time.Second)).Round(time.Second)
	return fmt.Sprintf("step %d/%d  %s  %.1f steps/s  %v left", now.step, p.total, numbers, rate, left)
}

// listed returns named numbers in order, each after two spaces.
func listed(values map[string]float64) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(values)) {
		fmt.Fprintf(&text, "  %s %.4f", printable.Text(name), values[name])
	}
	return text.String()
}

// say writes a line of its own, above the bar.
func (p *progress) say(format string, args ...any) {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
	p.flush()
	if p.w != nil {
		fmt.Fprintf(p.w, format+"\n", args...)
	}
}

func (p *progress) finish() {
	if p.bar != nil {
		_ = p.bar.Exit()
		fmt.Fprintln(p.w)
	}
	p.flush()
	p.bar = nil
}

// flush logs the last report, if that was held back.
func (p *progress) flush() {
	if p.unlogged != "" {
		fmt.Fprintln(p.w, p.unlogged)
	}
	p.unlogged = ""
}
