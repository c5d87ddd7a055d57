package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tphakala/go-wav/pcm"
)

// sing writes recordings at several rates, in which each word is a note.
func sing(t *testing.T, count int) string {
	notes := []struct {
		word  string
		hertz float64
	}{{"do", 300}, {"ré", 900}, {"mi", 2000}}
	dir := t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	for i := range count {
		rate := []int{8000, 22050, 44100}[i%3]
		var words []string
		var sound []byte
		for range 1 + random.IntN(3) {
			note := notes[random.IntN(len(notes))]
			words = append(words, note.word)
			for sample := range rate / 6 {
				level := 9000 * math.Sin(2*math.Pi*note.hertz*float64(sample)/float64(rate))
				sound = binary.LittleEndian.AppendUint16(sound, uint16(int16(level)))
			}
			sound = append(sound, make([]byte, 2*(rate/8))...)
		}
		var file bytes.Buffer
		require.NoError(t, pcm.EncodeInterleaved(&file, pcm.Config{SampleRate: rate, BitDepth: 16, Channels: 1}, sound))
		stem := filepath.Join(dir, fmt.Sprint(i))
		require.NoError(t, os.WriteFile(stem+".wav", file.Bytes(), 0o666))
		require.NoError(t, os.WriteFile(stem+".txt", []byte("\ufeff"+strings.Join(words, " ")+"\r\n"), 0o666))
	}
	return dir
}

func TestItLearnsTheWords(t *testing.T) {
	t.Setenv("VOLUTE_CACHE", t.TempDir())
	errorRate, err := run(t.Context(), sing(t, 160), 150, "cpu")
	require.NoError(t, err)
	assert.Less(t, errorRate, 0.05)

	_, err = run(t.Context(), sing(t, 1), 150, "cpu")
	require.ErrorContains(t, err, "none can be held back")
}
