// Command stream finds the speech in WAV files, frame by frame as a live
// program would, and prints when each stretch of it starts and ends. Given several
// files it listens to them at once, and begins each line with the file's name.
//
// The model is Silero VAD, version 5 or later: silero_vad.onnx from
// https://github.com/snakers4/silero-vad.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"sync"

	"github.com/volute-ml/volute/data/audio"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/serve"
)

type options struct {
	model, device string
	audio         []string
	threshold     float64
	frames        bool
}

func main() {
	var o options
	flag.StringVar(&o.model, "model", "", "Silero VAD's ONNX `file`")
	flag.Func("audio", "a WAV `file`, or - for standard input; more may follow the flags", func(name string) error {
		o.audio = append(o.audio, name)
		return nil
	})
	flag.StringVar(&o.device, "device", "cpu", "auto, cpu, cuda[:N] or opencl[:N]")
	flag.Float64Var(&o.threshold, "threshold", 0.5, "the probability at which speech starts")
	flag.BoolVar(&o.frames, "frames", false, "print each frame's time and probability instead")
	flag.Parse()
	o.audio = append(o.audio, flag.Args()...)
	if err := run(context.Background(), o, os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "stream:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdin io.Reader, stdout io.Writer) error {
	if o.model == "" || len(o.audio) == 0 {
		return errors.New("usage: stream -model silero_vad.onnx FILE.wav [MORE.wav]")
	}
	if first := slices.Index(o.audio, "-"); first >= 0 && slices.Contains(o.audio[first+1:], "-") {
		return errors.New("standard input is given twice")
	}
	if !(o.threshold > 0 && o.threshold <= 1) {
		return fmt.Errorf("-threshold is %v, want more than 0 and at most 1", o.threshold)
	}
	dev, err := device.Open(o.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	server, err := openModel(o.model, dev)
	if err != nil {
		return err
	}
	defer server.Close()

	// A bad file spoils no other.
	errs := make([]error, len(o.audio))
	seats := make(chan struct{}, openFiles)
	var listeners sync.WaitGroup
	var printing sync.Mutex
	for i, name := range o.audio {
		printf := func(format string, values ...any) {
			printing.Lock()
			defer printing.Unlock()
			if len(o.audio) > 1 {
				fmt.Fprint(stdout, name, " ")
			}
			fmt.Fprintf(stdout, format, values...)
		}
		seats <- struct{}{}
		listeners.Go(func() {
			defer func() { <-seats }()
			if err := o.listen(ctx, server, name, stdin, printf); err != nil {
				errs[i] = fmt.Errorf("%s: %w", name, err)
			}
		})
	}
	listeners.Wait()
	return errors.Join(errs...)
}

// openFiles is how many are read at once, which keeps below any limit on open files.
const openFiles = 128

// printer prints one line.
type printer func(format string, values ...any)

func (o options) listen(ctx context.Context, server *serve.Server, name string, input io.Reader, printf printer) error {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		input = file
	}
	sound, err := audio.NewReader(input, sampleRate)
	if err != nil {
		return err
	}
	frames := probabilities(ctx, server, sound)
	if o.frames {
		return printFrames(printf, frames)
	}
	return printSpeech(printf, frames, o.threshold)
}

func printFrames(printf printer, frames iter.Seq2[frame, error]) error {
	for f, err := range frames {
		if err != nil {
			return err
		}
		printf("%.3f %.4f\n", f.start, f.speech)
	}
	return nil
}

// longestPause is how many seconds of quiet a stretch of speech may hold.
const longestPause = 0.2

// printSpeech prints each stretch as soon as it is over. It takes less to stay in
// speech than to enter it, so that a doubtful frame does not split a word.
func printSpeech(printf printer, frames iter.Seq2[frame, error], threshold float64) error {
	var start, end float64
	speaking := false
	for f, err := range frames {
		switch {
		case err != nil:
			return err
		case !speaking && f.speech >= threshold:
			speaking, start, end = true, f.start, f.end
		case speaking && f.speech >= 0.7*threshold:
			end = f.end
		case speaking && f.end-end > longestPause:
			speaking = false
			printf("%.3f %.3f\n", start, end)
		}
	}
	if speaking {
		printf("%.3f %.3f\n", start, end)
	}
	return nil
}
