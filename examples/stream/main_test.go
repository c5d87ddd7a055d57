package main

import (
	"bytes"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
)

// The encodings of a WAV file.
const (
	integers = 1
	floats   = 3
)

// sound returns two seconds that are loud from 0.512 s to 1.024 s and after 1.536 s.
func sound(encoding, channels, width, rate int) []byte {
	var body []byte
	for i := range 2 * rate * channels {
		v := 0.0
		if at := float64(i/channels) / float64(rate); 0.512 <= at && at < 1.024 || at >= 1.536 {
			v = -0.75
		}
		bits := uint64(int64(v * (1 << 63)))
		if encoding == floats {
			bits = uint64(math.Float32bits(float32(v))) << 32
		} else if width == 1 {
			bits ^= 1 << 63
		}
		body = append(body, binary.LittleEndian.AppendUint64(nil, bits)[8-width:]...)
	}
	file := []byte("RIFF\x00\x00\x00\x00WAVELIST\x03\x00\x00\x00odd\x00fmt \x10\x00\x00\x00")
	for _, field := range []any{uint16(encoding), uint16(channels), uint32(rate), uint32(0), uint16(0), uint16(8 * width), []byte("data"), uint32(len(body)), body} {
		file, _ = binary.Append(file, binary.LittleEndian, field)
	}
	return file
}

// saveModel writes a model with Silero's inputs and outputs. Its probability is a
// frame's loudness, plus a thousandth for each frame before it.
func saveModel(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "vad.onnx")
	require.NoError(t, onnx.Save(path, func(in []*gorgonia.Node) []*gorgonia.Node {
		loudness := ops.Mean(ops.Abs(ops.Slice(in[0], 1, overlap, overlap+frameSize)), 1)
		return []*gorgonia.Node{ops.Add(loudness, in[1]), ops.Shift(in[1], 0.001)}
	}, onnx.ExportConfig{
		Inputs: []onnx.Value{
			{Name: "input", Dtype: tensor.Float32, Shape: []int{1, overlap + frameSize}},
			{Name: "state", Dtype: tensor.Float32, Shape: []int{1, 1}},
			{Name: "sr", Dtype: tensor.Int64},
		},
		Outputs: []string{"output", "stateN"},
	}))
	return path
}

func listen(t *testing.T, model string, frames bool, audio []byte) (string, error) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	var out strings.Builder
	err := run(
		t.Context(),
		options{model: model, audio: []string{"-"}, device: "cpu", threshold: 0.5, frames: frames},
		bytes.NewReader(audio),
		&out,
	)
	return out.String(), err
}

func TestEveryKindOfWAVGivesTheSameSpeech(t *testing.T) {
	model := saveModel(t)
	for _, format := range [][4]int{{integers, 1, 2, 16000}, {integers, 1, 1, 8000}, {integers, 2, 3, 44100}, {floats, 2, 4, 48000}} {
		out, err := listen(t, model, false, sound(format[0], format[1], format[2], format[3]))
		require.NoError(t, err)
		assert.Equal(t, "0.512 1.024\n1.536 2.000\n", out, format)
	}
}

func TestTheStatePassesFromFrameToFrame(t *testing.T) {
	out, err := listen(t, saveModel(t), true, sound(integers, 1, 2, 16000))
	require.NoError(t, err)
	assert.Contains(t, out, "0.480 0.0150\n0.512 0.7660\n")
}

func TestManyFilesAreHeardApart(t *testing.T) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	o := options{model: saveModel(t), device: "cpu", threshold: 0.5}
	var want []string
	for i := range 20 {
		name := filepath.Join(t.TempDir(), "100%.wav")
		require.NoError(t, os.WriteFile(name, sound(integers, 1+i%2, 2, 16000), 0o600))
		o.audio = append(o.audio, name)
		want = append(want, name+" 0.512 1.024\n", name+" 1.536 2.000\n")
	}
	o.audio = append(o.audio, "missing.wav")
	var out strings.Builder
	require.ErrorContains(t, run(t.Context(), o, nil, &out), "missing.wav")
	assert.ElementsMatch(t, want, slices.Collect(strings.Lines(out.String())))
}

func TestBadAudioIsNamed(t *testing.T) {
	model, good := saveModel(t), sound(integers, 1, 2, 16000)
	endingIn := func(sample float64) []byte {
		file := sound(floats, 1, 4, 16000)
		return binary.LittleEndian.AppendUint32(file[:len(file)-4], math.Float32bits(float32(sample)))
	}
	for want, audio := range map[string][]byte{
		"is NaN":                    endingIn(math.NaN()),
		"is -Inf":                   endingIn(math.Inf(-1)),
		"not a WAV file":            []byte("ID3 and so on, an MP3"),
		"no fmt chunk":              good[:30],
		"truncated":                 good[:1000],
		"unsupported":               sound(2, 1, 1, 8000),
		"the sample rate is 100 Hz": sound(integers, 1, 2, 100),
	} {
		_, err := listen(t, model, false, audio)
		require.ErrorContains(t, err, want)
	}
}

func TestSileroHearsNoSpeechInAHum(t *testing.T) {
	shared := os.Getenv("VOLUTE_SHARED")
	if shared == "" {
		t.Skip("VOLUTE_SHARED is not set")
	}
	model, audio := filepath.Join(shared, "onnx", "models", "silero_vad_v6", "model.onnx"), sound(integers, 1, 2, 16000)
	frames, err := listen(t, model, true, audio)
	require.NoError(t, err)
	assert.Equal(t, 63, strings.Count(frames, "\n"))
	speech, err := listen(t, model, false, audio)
	require.NoError(t, err)
	assert.Empty(t, speech)
}
