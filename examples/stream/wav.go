package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// The encodings of a WAV file.
const (
	integers   = 1
	floats     = 3
	extensible = 0xfffe // the real one is further on
)

// wav reads a WAV file's sound as one channel at sampleRate.
type wav struct {
	in                        *bufio.Reader
	encoding, channels, width int
	rate                      int
	left                      int64 // bytes of sound, or -1 if the file does not say

	// held is the last sample read, and unused how much of it remains, in units
	// of which it has sampleRate and a sample of the result has rate.
	held   float64
	unused int
}

// readWAV reads up to the start of the sound.
func readWAV(r io.Reader) (*wav, error) {
	w := &wav{in: bufio.NewReader(r)}
	head, _ := w.in.Peek(12)
	if len(head) < 12 || string(head[:4]) != "RIFF" || string(head[8:]) != "WAVE" {
		return nil, errors.New("not a WAV file; ffmpeg can make one of other formats")
	}
	for skip := int64(len(head)); ; {
		var chunk struct {
			Name [4]byte
			Size uint32
		}
		if _, err := io.CopyN(io.Discard, w.in, skip); err != nil || binary.Read(w.in, binary.LittleEndian, &chunk) != nil {
			return nil, errors.New("the file ends before its sound begins")
		}
		skip = int64(chunk.Size) + int64(chunk.Size%2)
		switch string(chunk.Name[:]) {
		case "fmt ":
			format, _ := w.in.Peek(int(min(chunk.Size, 40)))
			w.setFormat(format)
		case "data":
			if w.left = int64(chunk.Size); chunk.Size == 0 || chunk.Size >= 0x7fff0000 {
				w.left = -1 // a program that writes to a pipe cannot know
			}
			return w, w.checkFormat()
		}
	}
}

func (w *wav) setFormat(format []byte) {
	if len(format) < 16 {
		return
	}
	short := func(at int) int { return int(binary.LittleEndian.Uint16(format[at:])) }
	w.encoding, w.channels, w.rate, w.width = short(0), short(2), int(binary.LittleEndian.Uint32(format[4:])), (short(14)+7)/8
	if w.encoding == extensible && len(format) >= 26 {
		w.encoding = short(24)
	}
}

func (w *wav) checkFormat() error {
	switch {
	case w.channels < 1 || w.channels > 64 || w.rate < 4000 || w.rate > 768_000:
		return fmt.Errorf("%d channels at %d Hz; want 1 to 64 at 4 to 768 kHz", w.channels, w.rate)
	case w.encoding == integers && 1 <= w.width && w.width <= 4, w.encoding == floats && (w.width == 4 || w.width == 8):
		return nil
	default:
		return fmt.Errorf("encoding %d with %d-byte samples is not supported; convert it to plain PCM", w.encoding, w.width)
	}
}

// read fills dst, or as much of it as there is sound for. Each sample is the mean
// of the sound during its time, which serves a detector if not an ear.
func (w *wav) read(dst []float32) (int, error) {
	for i := range dst {
		sum := 0.0
		for needed := w.rate; needed > 0; {
			if w.unused == 0 {
				if more, err := w.advance(); !more {
					return i, err
				}
			}
			part := min(needed, w.unused)
			sum, needed, w.unused = sum+w.held*float64(part), needed-part, w.unused-part
		}
		dst[i] = float32(sum / float64(w.rate))
	}
	return len(dst), nil
}

// advance reads the mean of the channels' next samples, if there are any.
func (w *wav) advance() (bool, error) {
	size := w.channels * w.width
	if 0 <= w.left && w.left < int64(size) {
		return false, nil
	}
	block, err := w.in.Peek(size)
	switch {
	case errors.Is(err, io.EOF) && w.left < 0:
		return false, nil
	case errors.Is(err, io.EOF):
		return false, errors.New("the WAV file is truncated")
	case err != nil:
		return false, err
	}
	w.held, w.unused = 0, sampleRate
	for sample := range slices.Chunk(block, w.width) {
		w.held += w.decode(sample) / float64(w.channels)
	}
	if !(math.Abs(w.held) <= math.MaxFloat32) { // it would spoil the detector's state for good
		return false, fmt.Errorf("the WAV file has a sample of %v", w.held)
	}
	if w.left > 0 {
		w.left -= int64(size)
	}
	_, err = w.in.Discard(size)
	return err == nil, err
}

func (w *wav) decode(sample []byte) float64 {
	var padded [8]byte
	copy(padded[8-len(sample):], sample)
	switch bits := binary.LittleEndian.Uint64(padded[:]); {
	case w.encoding == floats && w.width == 8:
		return math.Float64frombits(bits)
	case w.encoding == floats:
		return float64(math.Float32frombits(uint32(bits >> 32)))
	case w.width == 1: // the only unsigned kind
		return float64(sample[0])/128 - 1
	default:
		return float64(int64(bits)) / (1 << 63)
	}
}
