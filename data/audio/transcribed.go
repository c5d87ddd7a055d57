package audio

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/internal/files"
)

// Utterance is a recording and what is said in it.
type Utterance struct {
	Path  string
	Sound []float32
	// Text has one space between words, and none around them.
	Text string
}

// Texts returns what is said in each utterance.
func Texts(utterances []Utterance) []string {
	texts := make([]string, len(utterances))
	for i, u := range utterances {
		texts[i] = u.Text
	}
	return texts
}

// Collate returns a [data.Loader.Collate] whose batches are the sounds [batch, samples], their
// lengths, the texts' tokens [batch, longest] and their lengths. The sounds are padded with
// silence to a multiple of width, as in [data.Padding].
func Collate(utterances []Utterance, vocabulary *data.Vocabulary, width int) func(indices []int) (data.Batch, error) {
	const tokenWidth = 16
	return func(indices []int) (data.Batch, error) {
		var sounds [][]float32
		var texts []string
		for _, i := range indices {
			if i < 0 || i >= len(utterances) {
				return nil, fmt.Errorf("there is no utterance %d among %d", i, len(utterances))
			}
			sounds = append(sounds, utterances[i].Sound)
			texts = append(texts, utterances[i].Text)
		}
		padded, samples, err := data.Pad(sounds, data.Padding[float32]{Width: width, BatchFirst: true})
		if err != nil {
			return nil, err
		}
		tokens, lengths, err := vocabulary.Pad(texts, data.Padding[int32]{Width: tokenWidth, BatchFirst: true})
		if err != nil {
			return nil, err
		}
		return data.Batch{padded, samples, tokens, lengths}, nil
	}
}

// ReadUtterances reads each NAME.wav in and below a folder, as [Read] does, with its
// transcript NAME.txt, as [data.ReadText] does. They come in the order of their names.
//
// Any other file, either of a pair without the other, and a recording without sound are
// errors. Only hidden files, and those that a file manager leaves, are passed over.
func ReadUtterances(dir string, rate int) ([]Utterance, error) {
	paths, err := files.Below(dir)
	if err != nil {
		return nil, err
	}
	recordings, transcripts, err := pair(paths)
	if err != nil {
		return nil, err
	}
	if len(recordings) == 0 {
		return nil, fmt.Errorf("%s holds no WAV files", dir)
	}
	utterances := make([]Utterance, len(recordings))
	err = files.Each(len(recordings), func(i int) (err error) {
		utterances[i], err = readUtterance(recordings[i], transcripts[stem(recordings[i])], rate)
		return err
	})
	if err != nil {
		return nil, err
	}
	return utterances, nil
}

func stem(path string) string { return strings.TrimSuffix(path, filepath.Ext(path)) }

// pair returns the recordings among paths, and the transcripts by their stem.
func pair(paths []string) (recordings []string, transcripts map[string]string, err error) {
	transcripts = map[string]string{}
	recorded := map[string]bool{}
	for _, path := range paths {
		switch strings.ToLower(filepath.Ext(path)) {
		case ".wav":
			recordings = append(recordings, path)
			recorded[stem(path)] = true
		case ".txt":
			transcripts[stem(path)] = path
		default:
			return nil, nil, fmt.Errorf("%s is neither a .wav recording nor a .txt transcript", path)
		}
	}
	for _, path := range paths {
		if !recorded[stem(path)] {
			return nil, nil, fmt.Errorf("%s has no recording %s.wav", path, filepath.Base(stem(path)))
		}
		if transcripts[stem(path)] == "" {
			return nil, nil, fmt.Errorf("%s has no transcript %s.txt", path, filepath.Base(stem(path)))
		}
	}
	return recordings, transcripts, nil
}

func readUtterance(recording, transcript string, rate int) (Utterance, error) {
	text, err := data.ReadText(transcript)
	if err != nil {
		return Utterance{}, err
	}
	if !utf8.Valid(text) || strings.ContainsRune(string(text), 0) {
		return Utterance{}, fmt.Errorf("%s is not text in UTF-8", transcript)
	}
	sound, err := Read(recording, rate)
	if err != nil {
		return Utterance{}, err
	}
	if len(sound) == 0 {
		return Utterance{}, fmt.Errorf("%s has no samples", recording)
	}
	return Utterance{Path: recording, Sound: sound, Text: strings.Join(strings.Fields(string(text)), " ")}, nil
}
