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
)

// What the model takes: frames of 32 ms, each after the end of the one before.
const (
	sampleRate = 16000
	frameSize  = 512
	overlap    = 64
)

// frame is the probability of speech between two times, in seconds.
type frame struct{ start, end, speech float64 }

// openModel fixes the sample rate, which leaves one branch of the model.
func openModel(path string, dev *device.Device) (*onnx.Session, error) {
	model, err := onnx.Load(path, onnx.With("sr", tensor.New(tensor.FromScalar(int64(sampleRate)))))
	if err != nil {
		return nil, err
	}
	return model.Open(dev, graph.Config{})
}

// probabilities yields each frame as soon as it has been read. A server would
// call it for each caller, all with one session.
func probabilities(ctx context.Context, session *onnx.Session, sound *audio.Reader) iter.Seq2[frame, error] {
	return func(yield func(frame, error) bool) {
		stream, err := session.NewStream(onnx.State{Input: "state", Output: "stateN"})
		window := make([]float32, overlap+frameSize)
		inputs := onnx.Tensors{"input": tensor.New(tensor.WithShape(1, len(window)), tensor.WithBacking(window))}
		for done, count := 0, 0; err == nil; done += count {
			copy(window, window[frameSize:])
			clear(window[overlap:])
			if count, err = sound.Read(window[overlap:]); count == 0 || err != nil && !errors.Is(err, io.EOF) {
				break
			}
			f := frame{start: float64(done) / sampleRate, end: float64(done+count) / sampleRate}
			if f.speech, err = step(ctx, stream, inputs); err == nil && !yield(f, nil) {
				return
			}
		}
		if !errors.Is(err, io.EOF) {
			yield(frame{}, err)
		}
	}
}

func step(ctx context.Context, stream *onnx.Stream, inputs onnx.Tensors) (float64, error) {
	outputs, err := stream.Step(ctx, inputs)
	if err != nil {
		return 0, err
	}
	speech, err := graph.Values[float32](outputs["output"])
	if err != nil || len(speech) != 1 {
		return 0, errors.New(`the model has no "output" of one float32, as Silero VAD has`)
	}
	probability := float64(speech[0])
	if math.IsNaN(probability) {
		return 0, errors.New("the model gave NaN; samples should lie between -1 and 1")
	}
	return probability, nil
}
