// Command stream finds the speech in a WAV file, frame by frame as a live
// program would, and prints when each stretch of it starts and ends.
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

	"github.com/volute-ml/volute/data/audio"
	"github.com/volute-ml/volute/device"
)

type options struct {
	model, audio, device string
	threshold            float64
	frames               bool
}

func main() {
	var o options
	flag.StringVar(&o.model, "model", "", "Silero VAD's ONNX `file`")
	flag.StringVar(&o.audio, "audio", "", "a WAV `file`, or - for standard input")
	flag.StringVar(&o.device, "device", "cpu", "auto, cpu, cuda or cuda:N")
	flag.Float64Var(&o.threshold, "threshold", 0.5, "the probability at which speech starts")
	flag.BoolVar(&o.frames, "frames", false, "print each frame's time and probability instead")
	flag.Parse()
	if err := run(context.Background(), o, os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "stream:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, stdin io.Reader, stdout io.Writer) error {
	if o.model == "" || o.audio == "" || flag.NArg() > 0 {
		return errors.New("usage: stream -model silero_vad.onnx -audio FILE.wav")
	}
	if !(o.threshold > 0 && o.threshold <= 1) {
		return fmt.Errorf("-threshold is %v, want more than 0 and at most 1", o.threshold)
	}
	if o.audio != "-" {
		file, err := os.Open(o.audio)
		if err != nil {
			return err
		}
		defer file.Close()
		stdin = file
	}
	sound, err := audio.NewReader(stdin, sampleRate)
	if err != nil {
		return fmt.Errorf("%s: %w", o.audio, err)
	}
	dev, err := device.Open(o.device)
	if err != nil {
		return err
	}
	defer dev.Close()
	session, err := openModel(o.model, dev)
	if err != nil {
		return err
	}
	defer session.Close()

	frames := probabilities(ctx, session, sound)
	if o.frames {
		return printFrames(stdout, frames)
	}
	return printSpeech(stdout, frames, o.threshold)
}

func printFrames(w io.Writer, frames iter.Seq2[frame, error]) error {
	for f, err := range frames {
		if err != nil {
			return err
		}
		fmt.Fprintf(w, "%.3f %.4f\n", f.start, f.speech)
	}
	return nil
}

// longestPause is how many seconds of quiet a stretch of speech may hold.
const longestPause = 0.2

// printSpeech prints each stretch as soon as it is over. It takes less to stay in
// speech than to enter it, so that a doubtful frame does not split a word.
func printSpeech(w io.Writer, frames iter.Seq2[frame, error], threshold float64) error {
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
			fmt.Fprintf(w, "%.3f %.3f\n", start, end)
		}
	}
	if speaking {
		fmt.Fprintf(w, "%.3f %.3f\n", start, end)
	}
	return nil
}
