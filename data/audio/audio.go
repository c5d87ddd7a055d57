// Package audio reads WAV files as numbers from -1 to 1, and changes their rate.
//
// It reads integers of 8, 16, 24 and 32 bits, floats of 32 and 64, A-law and µ-law, in
// 1 to 64 channels at 1 to 768 kHz. A file that is cut short, or holds a sample that
// is not finite, is an error. Spectrograms are ops: see package ops/signal.
package audio

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
)

// maxSamples is the most that is returned at once: 1 GiB, or 4.6 hours at 16 kHz.
const maxSamples = 1 << 28

var errTooLong = fmt.Errorf("the sound is past the limit of %d samples; read it in parts with a Reader", maxSamples)

// Reader reads a WAV file or stream as one channel, the mean of all, at a given rate.
type Reader struct {
	decoder *decoder
	source  source
	err     error
}

// NewReader reads up to the start of the sound.
func NewReader(r io.Reader, rate int) (*Reader, error) {
	d, err := newDecoder(r)
	if err != nil {
		return nil, err
	}
	source, err := resampled(d.mix, d.info.SampleRate, rate)
	if err != nil {
		return nil, err
	}
	return &Reader{decoder: d, source: source}, nil
}

// Read fills dst, and waits for no more of a stream than that needs. If the sound ends
// first, it returns how many samples were left, and [io.EOF].
func (r *Reader) Read(dst []float32) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.source.fill(dst)
	if n < len(dst) {
		r.err = cmp.Or(err, io.EOF)
	}
	return n, r.err
}

// Read returns a WAV file's sound as one channel, the mean of all, at a rate in hertz.
func Read(path string, rate int) ([]float32, error) {
	var sound []float32
	err := withFile(path, func(file io.Reader) error {
		r, err := NewReader(file, rate)
		if err != nil {
			return err
		}
		if float64(r.decoder.frames)*float64(rate)/float64(r.decoder.info.SampleRate) > maxSamples {
			return errTooLong
		}
		sound, err = r.source.all()
		return err
	})
	return sound, err
}

// ReadChannels returns each channel of a WAV file, at the file's own rate.
func ReadChannels(path string) (channels [][]float32, rate int, err error) {
	err = withFile(path, func(file io.Reader) error {
		d, err := newDecoder(file)
		if err != nil {
			return err
		}
		rate = d.info.SampleRate
		channels = make([][]float32, d.info.Channels)
		for max(d.frames, d.done) <= int64(maxSamples/len(channels)) {
			values, err := d.next(piece)
			if len(values) == 0 {
				return err
			}
			for i, v := range values {
				channels[i%len(channels)] = append(channels[i%len(channels)], v)
			}
		}
		return errTooLong
	})
	if err != nil {
		return nil, 0, err
	}
	return channels, rate, nil
}

// withFile reads a file, and names it in any error.
func withFile(path string, read func(io.Reader) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	err = read(file)
	if err != nil && !errors.As(err, new(*os.PathError)) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}

// piece is how many samples are worked on at a time.
const piece = 1 << 13

// source fills at most a piece with the next samples of a sound. It gives fewer only
// at the end, or with an error.
type source func(dst []float32) (int, error)

// fill is the source for a dst of any size.
func (s source) fill(dst []float32) (int, error) {
	done := 0
	for done < len(dst) {
		wanted := min(piece, len(dst)-done)
		n, err := s(dst[done:][:wanted])
		done += n
		if n < wanted {
			return done, err
		}
	}
	return done, nil
}

// all returns the rest of the sound.
func (s source) all() ([]float32, error) {
	var sound []float32
	part := make([]float32, piece)
	for len(sound) <= maxSamples {
		n, err := s(part)
		if err != nil {
			return nil, err
		}
		sound = append(sound, part[:n]...)
		if n < piece {
			return sound, nil
		}
	}
	return nil, errTooLong
}
