// Command volute runs ONNX models, times workloads, fills the tuning cache, and
// says which devices and libraries it finds.
package main

import (
	"context"
	"encoding"
	"fmt"
	"os"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second Ctrl-C ends the program at once
	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "volute:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "volute",
		Short:         "Run, time and look into neural networks",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.CompletionOptions.HiddenDefaultCmd = true
	root.AddCommand(newBench(), newDoctor(), newInspect(), newRun(), newTune())
	return root
}

// target is the flags that say where and how a model runs.
type target struct {
	device string
	config graph.Config
	named  bool
}

func (t *target) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&t.device, "device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flags.Var(textFlag{&t.config.Precision}, "precision", "f32, tf32, f16 or bf16")
	flags.Var(textFlag{&t.config.Tuning.Mode}, "tuning", "on, off or cache-only")
	flags.BoolVar(&t.config.Tuning.Deterministic, "deterministic", false, "use only kernels that repeat bit for bit")
	flags.StringSliceVar(&t.config.Tuning.Force, "force", nil, "kernels to use where they apply, such as LSTM:cudnn/*")
	flags.StringSliceVar(&t.config.Tuning.Deny, "deny", nil, "kernels never to use")
}

// open opens the device, and the first time names it on standard error.
func (t *target) open(cmd *cobra.Command) (*device.Device, error) {
	dev, err := device.Open(t.device)
	if err == nil && !t.named {
		cmd.PrintErrln("device:", dev)
		t.named = true
	}
	return dev, err
}

// textFlag makes a flag of a value that has a text form.
type textFlag struct {
	value interface {
		fmt.Stringer
		encoding.TextUnmarshaler
	}
}

func (f textFlag) String() string        { return f.value.String() }
func (f textFlag) Set(text string) error { return f.value.UnmarshalText([]byte(text)) }
func (textFlag) Type() string            { return "name" }
