package audio

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	wav "github.com/tphakala/go-wav"
	"github.com/tphakala/go-wav/pcm"
)

const (
	maxChannels = 64
	// maxHeader bounds the bytes that may come before the sound.
	maxHeader = 64 << 20
	// unknown is the length of a stream that does not give one.
	unknown = -1
)

// decoder turns a WAV file's sound into numbers. A frame is one sample of each channel.
type decoder struct {
	pcm    *pcm.Decoder
	info   wav.StreamInfo
	frames int64 // how many the header promises, or unknown
	done   int64
	raw    []byte
	values []float32
}

func newDecoder(r io.Reader) (*decoder, error) {
	var header bytes.Buffer
	peek, err := pcm.NewDecoder(io.TeeReader(io.LimitReader(r, maxHeader), &header))
	if errors.Is(err, wav.ErrNotRIFF) {
		return nil, errors.New("not a WAV file; ffmpeg can make one of other formats")
	}
	if err != nil {
		return nil, err
	}
	info := peek.Info()
	if info.Channels > maxChannels {
		return nil, fmt.Errorf("%d channels are past the limit of %d", info.Channels, maxChannels)
	}
	if err := checkRate(info.SampleRate); err != nil {
		return nil, err
	}
	// The header is read again, since only now is it known whether to believe its size.
	d := &decoder{info: info, frames: int64(info.TotalFrames)}
	var options []pcm.Option
	if isStreamed(info) {
		d.frames = unknown
		options = append(options, pcm.WithIgnoreLength())
	}
	d.pcm, err = pcm.NewDecoder(io.MultiReader(&header, r), options...)
	return d, err
}

// isStreamed reports whether the size in a header is a stand-in. A program that writes
// to a pipe cannot know the real one, and gives 0, or about 2 or 4 GiB.
func isStreamed(info wav.StreamInfo) bool {
	const slack = 1 << 16
	size := int64(info.TotalFrames) * int64(info.Channels*info.SourceBitDepth/8)
	near := func(standIn int64) bool { return standIn-slack <= size && size <= standIn }
	return !info.DataSizeKnown || info.Container == wav.ContainerRIFF && (near(1<<31) || near(1<<32))
}

// next returns up to so many frames, interleaved, which are good until the next call.
// There are fewer only at the end of the sound.
func (d *decoder) next(frames int) ([]float32, error) {
	width := d.info.BitDepth / 8
	frameSize := width * d.info.Channels
	d.raw = slices.Grow(d.raw[:0], frames*frameSize)[:frames*frameSize]
	n, err := io.ReadFull(d.pcm, d.raw)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	got := n / frameSize
	if got < frames && d.done+int64(got) < d.frames {
		return nil, fmt.Errorf("the sound is truncated: it has %d of its %d samples", d.done+int64(got), d.frames)
	}
	d.values = slices.Grow(d.values[:0], got*d.info.Channels)[:got*d.info.Channels]
	if d.info.Format != wav.SampleFormatFloat {
		scaleIntegers(d.values, d.raw, width)
	} else if bad := readFloats(d.values, d.raw, width); bad >= 0 {
		return nil, fmt.Errorf("sample %d is %v", d.done+int64(bad/d.info.Channels), d.values[bad])
	}
	d.done += int64(got)
	return d.values, nil
}

// mix fills dst with the mean of the channels, as far as the sound goes.
func (d *decoder) mix(dst []float32) (int, error) {
	values, err := d.next(len(dst))
	channels := d.info.Channels
	if channels == 1 {
		return copy(dst, values), err
	}
	frames := len(values) / channels
	for i := range frames {
		sum := 0.0
		for _, v := range values[i*channels:][:channels] {
			sum += float64(v)
		}
		dst[i] = float32(sum / float64(channels))
	}
	return frames, err
}

// scaleIntegers maps samples of width bytes to [-1, 1].
func scaleIntegers(dst []float32, raw []byte, width int) {
	switch width {
	case 1: // the only unsigned kind
		for i := range dst {
			dst[i] = float32(raw[i])/(1<<7) - 1
		}
	case 2:
		for i := range dst {
			dst[i] = float32(int16(binary.LittleEndian.Uint16(raw[2*i:]))) / (1 << 15)
		}
	default:
		for i := range dst {
			var padded [4]byte
			copy(padded[4-width:], raw[width*i:])
			dst[i] = float32(int32(binary.LittleEndian.Uint32(padded[:]))) / (1 << 31)
		}
	}
}

// readFloats returns the position of the first sample that is not finite, or -1.
func readFloats(dst []float32, raw []byte, width int) int {
	for i := range dst {
		if width == 4 {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(raw[4*i:]))
		} else {
			dst[i] = float32(math.Float64frombits(binary.LittleEndian.Uint64(raw[8*i:])))
		}
		if !(math.Abs(float64(dst[i])) <= math.MaxFloat32) {
			return i
		}
	}
	return -1
}
