package autotune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Choice is how the kernel of one task was chosen.
type Choice struct {
	Op, Site string
	Winner   string
	Source   Source
	// Trials lists the candidates in the device's order. For a cached choice they
	// are as they were measured, perhaps on a similar shape.
	Trials []Trial
	Spent  time.Duration // on measuring, in this call
}

// Source says what decided a choice.
type Source string

// The sources. With the last four, the winner is the first in the device's
// order that runs.
const (
	Sole      Source = "the only candidate"
	Measured  Source = "measured"
	Cached    Source = "cached"
	Similar   Source = "as for a similar shape"
	Checked   Source = "the first that is right" // under Deterministic
	Heuristic Source = "not tuned"               // because of the mode
	TooSmall  Source = "too small to tune"
	TooHeavy  Source = "its weights are too large to tune"
	NoTime    Source = "no time left to tune"
	NoMemory  Source = "no memory to tune in"
)

// Trial is how one candidate fared.
type Trial struct {
	Name      string        `json:"name"`
	Time      time.Duration `json:"time_ns,omitempty"`   // of one run; 0 if it was not timed
	Workspace int           `json:"workspace,omitempty"` // bytes, if it was built
	Refusal   string        `json:"refusal,omitempty"`   // why it could not win
}

// Report is the choices for a graph. It prints as a table.
type Report []Choice

// String lists each task that had more than one candidate, fastest first, and
// counts the rest.
func (r Report) String() string {
	var text strings.Builder
	sources, spent := map[Source]int{}, time.Duration(0)
	for _, c := range r {
		sources[c.Source]++
		spent += c.Spent
		if len(c.Trials) > 1 {
			fmt.Fprintln(&text, c)
		}
	}
	fmt.Fprintf(&text, "%d kernels: %d measured in %v, %d cached, %d with one candidate, %d in the device's order\n",
		len(r), sources[Measured], rounded(spent), sources[Cached], sources[Sole], len(r)-sources[Measured]-sources[Cached]-sources[Sole])
	return text.String()
}

// String lists the candidates under a heading, with a star at the winner.
func (c Choice) String() string {
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	for _, t := range slices.SortedStableFunc(slices.Values(c.Trials), byTime) {
		mark, took, workspace := " ", "-", "-"
		if t.Name == c.Winner {
			mark = "*"
		}
		if t.Time > 0 {
			took = rounded(t.Time).String()
		}
		if t.Workspace > 0 {
			workspace = fmt.Sprintf("%.1f MiB", float64(t.Workspace)/(1<<20))
		}
		fmt.Fprintf(w, "  %s %s\t%s\t%s\t%s\n", mark, t.Name, took, workspace, strings.Join(strings.Fields(t.Refusal), " "))
	}
	w.Flush()
	text := strings.TrimLeft(fmt.Sprintf("%s %s: %s\n", c.Site, c.Op, c.Source), " ")
	for line := range strings.Lines(table.String()) {
		text += strings.TrimRight(line, " \n") + "\n"
	}
	return text
}

// byTime puts the candidates that have no time last.
func byTime(a, b Trial) int {
	const never = time.Duration(1 << 62)
	return cmp.Compare(cmp.Or(a.Time, never), cmp.Or(b.Time, never))
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
