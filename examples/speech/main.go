// Command speech learns a small vocabulary with CTC, and prints its word error rate on
// recordings that it has not heard.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/audio"
	"github.com/volute-ml/volute/decode"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/ops/signal"
	"github.com/volute-ml/volute/train"
)

const rate, batchSize = 8000, 16

func main() {
	folder := flag.String("data", "", "a `folder` where each NAME.wav has its transcript in NAME.txt")
	steps := flag.Int("steps", 1200, "how many batches to train on")
	deviceName := flag.String("device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.Parse()
	log.SetFlags(0)
	if *folder == "" || *steps < 1 || flag.NArg() > 0 {
		log.Fatal("usage: speech -data FOLDER [-steps N] [-device D]")
	}
	errorRate, err := run(context.Background(), *folder, *steps, *deviceName)
	if err != nil {
		log.Fatal("speech: ", err)
	}
	fmt.Printf("word_error_rate=%.4f\n", errorRate)
}

// network maps sounds and their lengths to log-probabilities and theirs.
type network = func(in []*gorgonia.Node) []*gorgonia.Node

func newModel(m *nn.Module, classes int) network {
	const bands, width, stride = 32, 96, 4
	mel := signal.MelConfig{STFT: signal.STFTConfig{Size: 256, Hop: 80, Ends: signal.Silent}, Rate: rate, Bands: bands}
	stripes := signal.AugmentConfig{Time: signal.Masks{Count: 2, Widest: 5}, Frequency: signal.Masks{Count: 2, Widest: 4}}
	norm := m.BatchNorm("norm", bands)
	norm.ChannelsLast = true
	subsampling := nn.ConvConfig{In: bands, Out: width, Kernel: []int{9}, Stride: []int{stride}, Padding: conv.Pad(4), ChannelsLast: true}
	front := m.Conv("front", subsampling)
	gru := m.RNN("gru", rnn.Config{Cell: rnn.GRU, Input: width, Hidden: width, Layers: 2, Direction: rnn.Bidirectional})
	head := m.Linear("head", 2*width, classes)
	return func(in []*gorgonia.Node) []*gorgonia.Node {
		frames := mel.STFT.Frames(in[1])
		x := signal.LogMel(in[0], mel)
		x = norm.ForwardMasked(x, ops.Transpose(ops.LengthMask(frames, x.Shape()[1])))
		x = ops.ReLU(front.Forward(signal.SpecAugment(x, frames, stripes)))
		frames = ops.Div(ops.Shift(frames, stride-1), ops.Full(frames, stride))
		x = gru.ForwardWith(ops.Transpose(x, 1, 0, 2), rnn.Options{Lengths: frames}).Output
		return []*gorgonia.Node{ops.LogSoftmax(head.Forward(x), -1), frames}
	}
}

func run(ctx context.Context, folder string, steps int, deviceName string) (errorRate float64, err error) {
	dev, err := device.Open(deviceName)
	if err != nil {
		return 0, err
	}
	defer dev.Close()
	utterances, err := audio.ReadUtterances(folder, rate)
	if err != nil {
		return 0, err
	}
	vocabulary := data.NewVocabulary(data.Words, audio.Texts(utterances), "<blank>")
	heard, held := data.Split(utterances, 0.1, 1)
	if len(held) == 0 {
		return 0, fmt.Errorf("%s has one recording, so none can be held back", folder)
	}

	m := nn.NewModule(1)
	model := newModel(m, vocabulary.Len())
	loss := func(sounds, samples, labels, lengths *gorgonia.Node) *gorgonia.Node {
		out := model([]*gorgonia.Node{sounds, samples})
		return ops.CTC(out[0], labels, out[1], lengths, ops.CTCConfig{})
	}
	trainer, err := train.New(dev, m.Parameters(), loss, train.Config{
		Optimizer: train.AdamW{Rate: 4e-3}, Schedule: train.OneCycle(steps), ClipNorm: 1, Steps: steps, Progress: os.Stderr,
	})
	if err != nil {
		return 0, err
	}
	defer trainer.Close()
	loader := data.Loader{
		Examples: len(heard), BatchSize: batchSize, Epochs: data.Forever, Shuffle: true,
		Collate: audio.Collate(heard, vocabulary, rate),
		Length:  func(i int) int { return len(heard[i].Sound) },
	}
	for _, err := range trainer.Fit(ctx, loader.All()) {
		if err != nil {
			return 0, err
		}
	}
	return evaluate(ctx, dev, model, held, vocabulary)
}

func evaluate(ctx context.Context, dev *device.Device, model network, held []audio.Utterance, vocab *data.Vocabulary) (float64, error) {
	recognise, err := graph.Compile(dev, model, graph.Config{})
	if err != nil {
		return 0, err
	}
	defer recognise.Close()
	var words [][]int32
	loader := data.Loader{Examples: len(held), BatchSize: batchSize, Collate: audio.Collate(held, vocab, rate)}
	for batch, err := range loader.All() {
		if err != nil {
			return 0, err
		}
		out, err := recognise.Call(ctx, batch[:2]...)
		if err != nil {
			return 0, err
		}
		rows, err := decode.CTC{}.Greedy(out[0], out[1])
		if err != nil {
			return 0, err
		}
		words = append(words, rows...)
	}
	said, err := vocab.Encode(audio.Texts(held))
	if err != nil {
		return 0, err
	}
	return decode.ErrorRate(said, words)
}
