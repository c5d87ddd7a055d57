package main

import (
	"context"
	"errors"
	"io"
	"iter"
	"math"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/data/audio"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/serve"
)

// What the model takes: frames of 32 ms, each after the end of the one before.
const (
	sampleRate = 16000
	frameSize  = 512
	overlap    = 64
)

// frame is the probability of speech between two times, in seconds.
type frame struct{ start, end, speech float64 }

// openModel fixes the sample rate, which leaves one branch of the model. The server runs the
// next frames of all files as one batch.
func openModel(path string, dev *device.Device) (*serve.Server, error) {
	rate := tensor.New(tensor.FromScalar(int64(sampleRate)))
	model, err := onnx.Load(path, onnx.With("sr", rate), onnx.Until("output", "stateN"))
	if err != nil {
		return nil, err
	}
	states, err := model.States(onnx.State{Input: "state", Output: "stateN"})
	if err != nil {
		return nil, err
	}
	return serve.New(dev, model.Apply, serve.Config{States: states})
}

// probabilities yields each frame as soon as it has been read.
func probabilities(ctx context.Context, server *serve.Server, sound *audio.Reader) iter.Seq2[frame, error] {
	return func(yield func(frame, error) bool) {
		stream := server.NewStream()
		defer stream.Close()
		window := make([]float32, overlap+frameSize)
		input := tensor.New(tensor.WithShape(1, len(window)), tensor.WithBacking(window))
		for done := 0; ; done += frameSize {
			copy(window, window[frameSize:])
			clear(window[overlap:])
			count, err := sound.Read(window[overlap:])
			if err != nil && !errors.Is(err, io.EOF) {
				yield(frame{}, err)
				return
			}
			if count == 0 {
				return
			}
			f := frame{start: float64(done) / sampleRate, end: float64(done+count) / sampleRate}
			f.speech, err = step(ctx, stream, input)
			if !yield(f, err) || err != nil {
				return
			}
		}
	}
}

func step(ctx context.Context, stream *serve.Stream, input tensor.Tensor) (float64, error) {
	outputs, err := stream.Step(ctx, input)
	if err != nil {
		return 0, err
	}
	speech, err := graph.Values[float32](outputs[0])
	if err != nil || len(speech) != 1 {
		return 0, errors.New(`the model has no "output" of one float32, as Silero VAD has`)
	}
	probability := float64(speech[0])
	if math.IsNaN(probability) {
		return 0, errors.New("the model gave NaN; samples should lie between -1 and 1")
	}
	return probability, nil
}
