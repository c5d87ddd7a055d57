// Command seq2seq learns to rewrite dates such as "Friday, 3 May 1996" as "1996-05-03", with
// an encoder and a decoder that attends to it, and prints its error rate under beam search.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/decode"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

const all, held, width = 30_000, 500, 64

func main() {
	steps := flag.Int("steps", 600, "how many batches to train on")
	deviceName := flag.String("device", "auto", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.Parse()
	log.SetFlags(0)
	errorRate, err := run(context.Background(), *steps, *deviceName)
	if err != nil {
		log.Fatal("seq2seq: ", err)
	}
	fmt.Printf("character_error_rate=%.4f\n", errorRate)
}

// dates returns different days in random order, each as people write it and in the standard form.
func dates(count int) (written, standard []string) {
	layouts := []string{"Monday, 2 January 2006", "Jan 2, 2006", "January 2 2006", "2.1.2006", "Mon 02 Jan 2006"}
	for i, day := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		date := time.Date(1950, time.January, 1+day, 0, 0, 0, 0, time.UTC)
		written = append(written, date.Format(layouts[i%len(layouts)]))
		standard = append(standard, date.Format(time.DateOnly))
	}
	return written, standard
}

type model struct {
	embedding        *nn.Embedding
	encoder, decoder *nn.RNN
	head             *nn.Linear
}

// encode returns the decoder's first state, and its source: a vector for each token, and a mask.
func (m model) encode(tokens, lengths *gorgonia.Node) (states, source []*gorgonia.Node) {
	encoded := m.encoder.ForwardWith(m.embedding.Forward(tokens), rnn.Options{Lengths: lengths})
	state := ops.Concat(1, ops.Index(encoded.State.Hidden, 0, 0), ops.Index(encoded.State.Hidden, 0, 1))
	return []*gorgonia.Node{state}, []*gorgonia.Node{encoded.Output, ops.Transpose(ops.LengthMask(lengths, tokens.Shape()[1]))}
}

// predict returns the logits that follow each of some tokens [batch, steps], and the last state.
func (m model) predict(tokens *gorgonia.Node, states, source []*gorgonia.Node) (*gorgonia.Node, []*gorgonia.Node) {
	decoded := m.decoder.ForwardWith(m.embedding.Forward(tokens), rnn.Options{State: rnn.State{Hidden: ops.Unsqueeze(states[0], 0)}})
	scores := ops.Einsum("btd,bsd->bts", decoded.Output, source[0])
	scores = ops.Where(ops.Unsqueeze(source[1], 1), scores, ops.Full(scores, math.Inf(-1)))
	attended := ops.Einsum("bts,bsd->btd", ops.Softmax(scores, -1), source[0])
	return m.head.Forward(ops.Concat(-1, decoded.Output, attended)), []*gorgonia.Node{ops.Squeeze(decoded.State.Hidden, 0)}
}

// loss gives the decoder the right tokens so far. Token 0 starts and ends a sequence.
func (m model) loss(tokens, lengths, targets *gorgonia.Node) *gorgonia.Node {
	states, source := m.encode(tokens, lengths)
	logits, _ := m.predict(ops.Pad(targets, 1, 1, 0), states, source)
	return ops.CrossEntropy(logits, ops.Pad(targets, 1, 0, 1))
}

// translate gives it its own.
func (m model) translate(in []*gorgonia.Node) []*gorgonia.Node {
	step := func(last *gorgonia.Node, states, source []*gorgonia.Node) (*gorgonia.Node, []*gorgonia.Node) {
		logits, next := m.predict(ops.Unsqueeze(last, 1), states, source)
		return ops.Squeeze(logits, 1), next
	}
	states, source := m.encode(in[0], in[1])
	best := decode.Search{Start: 0, End: 0, MaxSteps: 16}.Beam(step, states, source, 4)[0]
	return []*gorgonia.Node{best.Tokens, best.Lengths}
}

func run(ctx context.Context, steps int, deviceName string) (errorRate float64, err error) {
	dev, err := device.Open(deviceName)
	if err != nil {
		return 0, err
	}
	defer dev.Close()
	written, standard := dates(all)
	vocabulary := data.NewVocabulary(data.Characters, slices.Concat(written, standard), "<end>")
	tokens, lengths, err1 := vocabulary.Pad(written[held:], data.Padding[int32]{BatchFirst: true})
	targets, _, err2 := vocabulary.Pad(standard[held:], data.Padding[int32]{BatchFirst: true})
	testTokens, testLengths, err3 := vocabulary.Pad(written[:held], data.Padding[int32]{BatchFirst: true})
	if err := errors.Join(err1, err2, err3); err != nil {
		return 0, err
	}

	net := nn.NewModule(1)
	m := model{
		embedding: net.Embedding("embedding", vocabulary.Len(), width),
		encoder:   net.RNN("encoder", rnn.Config{Cell: rnn.GRU, Input: width, Hidden: width / 2, Direction: rnn.Bidirectional, BatchMajor: true}),
		decoder:   net.RNN("decoder", rnn.Config{Cell: rnn.GRU, Input: width, Hidden: width, BatchMajor: true}),
		head:      net.Linear("head", 2*width, vocabulary.Len()),
	}
	trainer, err := train.New(dev, net.Parameters(), m.loss, train.Config{
		Optimizer: train.Adam{Rate: 0.01}, Schedule: train.OneCycle(steps), ClipNorm: 1, Steps: steps, Progress: os.Stderr,
	})
	if err != nil {
		return 0, err
	}
	defer trainer.Close()
	loader := data.Loader{Examples: all - held, BatchSize: 64, Collate: data.Rows(tokens, lengths, targets), Epochs: data.Forever}
	for _, err := range trainer.Fit(ctx, loader.All()) {
		if err != nil {
			return 0, err
		}
	}

	translate, err := graph.Compile(dev, m.translate, graph.Config{})
	if err != nil {
		return 0, err
	}
	defer translate.Close()
	out, err := translate.Call(ctx, testTokens, testLengths)
	if err != nil {
		return 0, err
	}
	rows, err := data.Unpad[int32](out[0], out[1])
	if err != nil {
		return 0, err
	}
	answers, err := vocabulary.Decode(rows)
	if err != nil {
		return 0, err
	}
	log.Printf("%q is %q", written[0], answers[0])
	return decode.CharacterErrorRate(standard[:held], answers)
}
