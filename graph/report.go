package graph

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/volute-ml/volute/autotune"
)

// Report says how a model was compiled for one signature.
type Report struct {
	// Choices holds each kernel's candidates, times, refusals and winner.
	Choices []autotune.Choice
	// Steps is how many kernels a run has. Those of a loop's body count once.
	Steps int
	// Unfused says why, for each scan that runs its body's kernels step by step.
	Unfused []string
	// The memory plan, in bytes: the inputs; all temporaries if each had its own
	// memory; the arena that they share; and the parameters with their copies.
	Inputs, Unplanned, Arena, Variables int
}

func (r Report) String() string {
	mib := func(bytes int) float64 { return float64(bytes) / (1 << 20) }
	var text strings.Builder
	fmt.Fprintln(&text, autotune.Report(r.Choices))
	for _, reason := range r.Unfused {
		fmt.Fprintln(&text, reason)
	}
	fmt.Fprintf(&text, "%d kernels; %.1f MiB of temporaries in an arena of %.1f MiB; %.1f MiB of parameters; %.1f MiB of inputs\n",
		r.Steps, mib(r.Unplanned), mib(r.Arena), mib(r.Variables), mib(r.Inputs))
	return text.String()
}

// Profile holds a run's kernels, in order. Each is timed by itself, so on a GPU,
// where independent kernels overlap, they add up to more than a run takes.
type Profile []Timing

// Timing is one kernel of a [Profile], or a loop. A loop's kernels follow it, each with the time
// of all its iterations, and the loop has only the time that they leave.
type Timing struct {
	Op, Kernel, Site string
	Duration         time.Duration
	Depth            int // how many loops it lies in
	// Flops counts the multiplications and additions in the kernel's products, and Bytes the
	// sizes of its operands and results.
	Flops, Bytes float64
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// String returns the profile as a table.
func (p Profile) String() string {
	var total time.Duration
	for _, t := range p {
		total += t.Duration
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "       µs\tshare\tkernel\tsite\top")
	for _, t := range p {
		share := 100 * t.Duration.Seconds() / total.Seconds()
		indent := strings.Repeat("  ", t.Depth)
		fmt.Fprintf(table, "%9.1f\t%4.1f%%\t%s\t%s\t%s\n", microseconds(t.Duration), share, indent+t.Kernel, t.Site, indent+t.Op)
	}
	fmt.Fprintf(table, "%9.1f\tin %d kernels\n", microseconds(total), len(p))
	table.Flush()
	return text.String()
}

// WriteTrace writes the profile as a Chrome trace, which Perfetto opens.
func (p Profile) WriteTrace(w io.Writer) error {
	type event struct {
		Name     string            `json:"name"`
		Phase    string            `json:"ph"`
		Start    float64           `json:"ts"`
		Duration float64           `json:"dur"`
		Process  int               `json:"pid"`
		Thread   int               `json:"tid"`
		Args     map[string]string `json:"args"`
	}
	events, start := []event{}, 0.0
	for _, t := range p {
		events = append(events, event{t.Op, "X", start, microseconds(t.Duration), 1, 1, map[string]string{"kernel": t.Kernel, "site": t.Site}})
		start += microseconds(t.Duration)
	}
	return json.NewEncoder(w).Encode(events)
}
