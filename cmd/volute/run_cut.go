package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volute-ml/volute/onnx"
)

// cutFlags pick part of a model.
type cutFlags struct{ from, until, with []string }

func (f *cutFlags) addCutFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.from, "from", nil, "make the ONNX value of this `name` an input")
	flags.StringArrayVar(&f.until, "until", nil, "make the ONNX value of this `name` an output, in place of the model's own")
	flags.StringArrayVar(&f.with, "with", nil, "make an ONNX model's input a constant, as `NAME=FILE`")
}

func (f *cutFlags) cuts() ([]onnx.Cut, error) {
	cuts := []onnx.Cut{onnx.From(f.from...), onnx.Until(f.until...)}
	for _, pair := range f.with {
		name, path, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--with %q: want NAME=FILE", pair)
		}
		value, err := onnx.ReadTensor(path)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", name, err)
		}
		cuts = append(cuts, onnx.With(name, value))
	}
	return cuts, nil
}
