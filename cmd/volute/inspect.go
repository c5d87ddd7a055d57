package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/internal/files/printable"
	"github.com/volute-ml/volute/onnx"
)

func newInspect() *cobra.Command {
	var dot bool
	cmd := &cobra.Command{
		Use:   "inspect MODEL.onnx|CHECKPOINT.safetensors|STATE.pt",
		Short: "Show what an ONNX model or a checkpoint holds, and whether it can be used",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains([]string{".safetensors", ".pt", ".pth"}, strings.ToLower(filepath.Ext(args[0]))) {
				if dot {
					return errors.New("a checkpoint holds no graph for --dot to draw")
				}
				return printCheckpoint(cmd.OutOrStdout(), args[0])
			}
			summary, err := onnx.Inspect(args[0])
			if err != nil {
				return err
			}
			if dot {
				return summary.WriteDOT(cmd.OutOrStdout())
			}
			return printSummary(cmd.OutOrStdout(), summary)
		},
	}
	cmd.Flags().BoolVar(&dot, "dot", false, "print a Graphviz picture instead, for dot -Tsvg")
	return cmd
}

func printCheckpoint(w io.Writer, path string) error {
	f, err := checkpoint.Read(path)
	if err == nil {
		_, err = fmt.Fprint(w, f)
	}
	return err
}

func printSummary(w io.Writer, s *onnx.Summary) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(kind, name string, value any) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", kind, printable.Text(name), printable.Text(fmt.Sprint(value)))
	}
	row("producer", cmp.Or(s.Producer, "unknown"), "")
	for _, domain := range slices.Sorted(maps.Keys(s.Opsets)) {
		row("opset", domain, s.Opsets[domain])
	}
	for _, v := range s.Inputs {
		row("input", v.Name, v.Type())
	}
	for _, v := range s.Outputs {
		row("output", v.Name, v.Type())
	}
	row("parameters", strconv.Itoa(s.Parameters), fmt.Sprintf("%.2f MiB", float64(s.ParameterBytes)/(1<<20)))
	mostUsed := func(a, b string) int { return cmp.Or(s.Operators[b]-s.Operators[a], cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(s.Operators), mostUsed) {
		row("operator", name, s.Operators[name])
	}
	for _, key := range slices.Sorted(maps.Keys(s.Metadata)) {
		row("metadata", key, fmt.Sprintf("%.80s", s.Metadata[key]))
	}
	if s.Fault == nil {
		fmt.Fprintln(table, "\nVolute can load this model.")
	} else {
		fmt.Fprintf(table, "\nVolute cannot load this model:\n%v\n", s.Fault)
	}
	return table.Flush()
}
