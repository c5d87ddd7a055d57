package audio_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/audio"
)

const (
	integers = 1
	floats   = 3
	muLaw    = 7
)

// file is a WAV file, written without the library that reads it.
type file struct {
	encoding, bits, channels, rate int
	extensible                     bool
	before, after                  []byte  // chunks around the sound
	size                           *uint32 // of the sound, if not the true one
}

var plain = file{encoding: integers, bits: 16, channels: 1, rate: 8000}

func pack(values ...any) []byte {
	var b []byte
	for _, v := range values {
		b, _ = binary.Append(b, binary.LittleEndian, v)
	}
	return b
}

func chunk(name string, body []byte) []byte {
	return slices.Concat([]byte(name), pack(uint32(len(body))), body, make([]byte, len(body)%2))
}

func (f file) encode(samples ...float64) []byte {
	var sound []byte
	for _, v := range samples {
		switch {
		case f.encoding == floats && f.bits == 32:
			sound = append(sound, pack(float32(v))...)
		case f.encoding == floats:
			sound = append(sound, pack(v)...)
		case f.bits == 8:
			sound = append(sound, byte(128+v*128))
		default:
			sound = append(sound, pack(int32(v * (1 << 31)))[4-f.bits/8:]...)
		}
	}
	frame := f.channels * f.bits / 8
	layout := pack(uint16(f.channels), uint32(f.rate), uint32(f.rate*frame), uint16(frame), uint16(f.bits))
	format := slices.Concat(pack(uint16(f.encoding)), layout)
	if f.extensible {
		extension := pack(
			uint16(22),
			uint16(f.bits),
			uint32(0),
			uint16(f.encoding),
			[]byte("\x00\x00\x00\x00\x10\x00\x80\x00\x00\xaa\x00\x38\x9b\x71"),
		)
		format = slices.Concat(pack(uint16(0xfffe)), layout, extension)
	}
	body := chunk("data", sound)
	if f.size != nil {
		copy(body[4:], pack(*f.size))
	}
	return chunk("RIFF", slices.Concat([]byte("WAVE"), chunk("fmt ", format), f.before, body, f.after))
}

func save(t testing.TB, dir, name string, content []byte) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, content, 0o666))
	return path
}

func TestEveryLayoutGivesTheSameSound(t *testing.T) {
	samples := []float64{0, 0.5, -1, 0.25, -0.5, 0.25, 0.75, 0.75, -0.75}
	for _, depth := range [][2]int{{integers, 8}, {integers, 16}, {integers, 24}, {integers, 32}, {floats, 32}, {floats, 64}} {
		for _, extensible := range []bool{false, true} {
			f := file{encoding: depth[0], bits: depth[1], channels: 3, rate: 44100, extensible: extensible}
			f.before = chunk("LIST", []byte("odd"))
			f.after = chunk("id3 ", []byte("a tag that is no sound"))
			path := save(t, t.TempDir(), "a.wav", f.encode(samples...))

			sound, err := audio.Read(path, 44100)
			require.NoError(t, err, f)
			assert.Equal(t, []float32{-1.0 / 6, 0, 0.25}, sound, f)
			channels, rate, err := audio.ReadChannels(path)
			require.NoError(t, err, f)
			assert.Equal(t, 44100, rate)
			assert.Equal(t, [][]float32{{0, 0.25, 0.75}, {0.5, -0.5, 0.75}, {-1, 0.25, -0.75}}, channels, f)
		}
	}
}

func TestTelephoneSoundIsExpanded(t *testing.T) {
	f := file{encoding: muLaw, bits: 8, channels: 1, rate: 8000}
	sound, err := audio.Read(save(t, t.TempDir(), "a.wav", f.encode(-1, 0, 127.0/128)), 8000) // the codes 0, 128 and 255
	require.NoError(t, err)
	assert.Equal(t, []float32{-32124.0 / 32768, 32124.0 / 32768, 0}, sound)
}

func TestAStreamedSizeMeansToTheEnd(t *testing.T) {
	for _, size := range []uint32{0, 0x7ffff000, 0x7fffffff, 0x80000000, 0xffffffdb, 0xffffffff} {
		f := plain
		f.size = &size
		sound, err := audio.Read(save(t, t.TempDir(), "a.wav", f.encode(0.5, -0.5)), 8000)
		require.NoError(t, err, "%x", size)
		assert.Equal(t, []float32{0.5, -0.5}, sound)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	whole := plain.encode(make([]float64, 100)...)
	huge := plain
	huge.size = new(uint32(1 << 30))
	for cause, content := range map[string][]byte{
		"not a WAV file":          []byte("ID3 and then an MP3's frames"),
		"truncated: it has 99 of": whole[:len(whole)-1],
		"no data chunk":           whole[:38],
		"sample 1 is NaN":         file{encoding: floats, bits: 32, channels: 2, rate: 8000}.encode(0, 0, 0, math.NaN()),
		"sample 0 is +Inf":        file{encoding: floats, bits: 64, channels: 1, rate: 8000}.encode(1e300),
		"unsupported":             file{encoding: 2, bits: 16, channels: 1, rate: 8000}.encode(0),
		"rate is 7 Hz":            file{encoding: integers, bits: 16, channels: 1, rate: 7}.encode(0),
		"65 channels":             file{encoding: integers, bits: 16, channels: 65, rate: 8000}.encode(),
		"past the limit":          huge.encode(0),
	} {
		path := save(t, t.TempDir(), "bad.wav", content)
		_, mixed := audio.Read(path, 16000)
		_, _, apart := audio.ReadChannels(path)
		for _, err := range []error{mixed, apart} {
			require.ErrorContains(t, err, cause)
			require.ErrorContains(t, err, path)
		}
	}
	for end := range len(whole) {
		_, err := audio.Read(save(t, t.TempDir(), "cut.wav", whole[:end]), 8000)
		require.Error(t, err, "cut at %d", end)
	}
}

func tone(hertz float64, rate, n int) []float32 {
	sound := make([]float32, n)
	for i := range sound {
		sound[i] = float32(math.Sin(2*math.Pi*hertz*float64(i)/float64(rate) + 1))
	}
	return sound
}

func TestResamplingKeepsWhatFitsAndDropsTheRest(t *testing.T) {
	for _, rates := range [][2]int{{22050, 16000}, {48000, 16000}, {8000, 44100}, {44101, 16000}, {16000, 48001}, {192_000, 8000}} {
		from, to := rates[0], rates[1]
		n := from/2 + 1
		highest := float64(min(from, to)) / 2
		for _, share := range []float64{0, 0.1, 0.79, 1.01, 1.3} {
			if share > 1 && from < to {
				continue // the input cannot hold it
			}
			got, err := audio.Resample(tone(share*highest, from, n), from, to)
			require.NoError(t, err)
			require.Len(t, got, (n*to+from-1)/from)
			want := tone(share*highest, to, len(got))
			if share > 1 {
				clear(want)
			}
			edge := to / 100
			require.InDeltaSlice(t, want[edge:len(got)-edge], got[edge:len(got)-edge], 1e-4, "%v at %v", rates, share)
		}
	}
	_, err := audio.Resample(nil, 16000, 0)
	require.ErrorContains(t, err, "rate is 0 Hz")
}

func TestReadingInPartsChangesNothing(t *testing.T) {
	for _, n := range []int{0, 1, 30, 20_000} {
		var samples []float64
		for _, v := range tone(440, 22050, n) {
			samples = append(samples, float64(v))
		}
		content := file{encoding: floats, bits: 32, channels: 1, rate: 22050}.encode(samples...)
		for _, rate := range []int{8000, 22050, 48000} {
			want, err := audio.Resample(tone(440, 22050, n), 22050, rate)
			require.NoError(t, err)
			for _, size := range []int{1, 7, 512, 9000} {
				r, err := audio.NewReader(iotest.HalfReader(bytes.NewReader(content)), rate)
				require.NoError(t, err)
				var got []float32
				part := make([]float32, size)
				for err == nil {
					var count int
					count, err = r.Read(part)
					got = append(got, part[:count]...)
				}
				require.ErrorIs(t, err, io.EOF)
				require.Equal(t, want, got, "%d samples at %d Hz in parts of %d", n, rate, size)
			}
		}
	}
}

func TestAStreamIsNotWaitedForBeyondNeed(t *testing.T) {
	f := plain
	f.size = new(uint32(0))
	soFar := bytes.NewReader(f.encode(make([]float64, 300)...))
	r, err := audio.NewReader(io.MultiReader(soFar, iotest.ErrReader(os.ErrDeadlineExceeded)), 16000)
	require.NoError(t, err)
	_, err = r.Read(make([]float32, 512))
	require.NoError(t, err)
	_, err = r.Read(make([]float32, 512))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestUtterances(t *testing.T) {
	folder := func(extra map[string]string) string {
		dir := t.TempDir()
		save(t, dir, "b.WAV", plain.encode(0.5))
		save(t, dir, "b.txt", []byte("\ufeffone  two\r\nthree\r\n"))
		save(t, dir, "a/1.2.wav", plain.encode(0.25))
		save(t, dir, "a/1.2.txt", nil)
		save(t, dir, ".DS_Store", nil)
		for name, content := range extra {
			save(t, dir, name, []byte(content))
		}
		return dir
	}
	dir := folder(nil)
	got, err := audio.ReadUtterances(dir, 8000)
	require.NoError(t, err)
	assert.Equal(t, []audio.Utterance{
		{Path: filepath.Join(dir, "a", "1.2.wav"), Sound: []float32{0.25}},
		{Path: filepath.Join(dir, "b.WAV"), Sound: []float32{0.5}, Text: "one two three"},
	}, got)

	for message, extra := range map[string]map[string]string{
		"c.mp3 is neither":        {"c.mp3": ""},
		"c.wav has no transcript": {"c.wav": ""},
		"c.txt has no recording":  {"c.txt": ""},
		"c.wav: not a WAV file":   {"c.wav": "", "c.txt": ""},
		"c.wav has no samples":    {"c.wav": string(plain.encode()), "c.txt": ""},
		"b.txt is not text":       {"b.txt": "caf\xe9"},
	} {
		_, err := audio.ReadUtterances(folder(extra), 8000)
		require.ErrorContains(t, err, message)
	}
	batch, err := audio.Collate(got, data.NewVocabulary(data.Words, audio.Texts(got), "-"), 2)([]int{1, 0})
	require.NoError(t, err)
	assert.Equal(t, []float32{0.5, 0, 0.25, 0}, batch[0].Data())
	assert.Equal(t, []int32{1, 1}, batch[1].Data())
	assert.Equal(t, []int32{1, 3, 2, 0}, batch[2].Data().([]int32)[:4])
	assert.Equal(t, []int32{3, 0}, batch[3].Data())

	_, err = audio.ReadUtterances(t.TempDir(), 8000)
	require.ErrorContains(t, err, "holds no WAV files")
}

func BenchmarkRead(b *testing.B) {
	for _, rate := range []int{16000, 22050, 48000} {
		for _, seconds := range []int{1, 60} {
			f := file{encoding: integers, bits: 16, channels: 1, rate: rate}
			path := save(b, b.TempDir(), "a.wav", f.encode(make([]float64, seconds*rate)...))
			b.Run(fmt.Sprintf("%dHz/%ds", rate, seconds), func(b *testing.B) {
				for b.Loop() {
					_, err := audio.Read(path, 16000)
					require.NoError(b, err)
				}
			})
		}
	}
}
