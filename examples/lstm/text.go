package main

import (
	"bytes"
	"context"
	"fmt"
	"go/build"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/volute-ml/volute/data"
)

const (
	batchSize   = 64
	passageSize = 128 // bytes predicted in each row of a batch
	heldBackOf  = 20  // one passage in so many is held back
	maxHeldBack = 16 * batchSize
)

// passages are pieces of a text, all of one length.
type passages [][]byte

// corpus is a text in two parts that share no byte.
type corpus struct{ training, heldBack passages }

func readCorpus(ctx context.Context, path string) (corpus, error) {
	read := data.ReadText
	if path == "" {
		path, read = goRoot(ctx), readGoSource
	}
	text, err := read(path)
	if err != nil {
		return corpus{}, err
	}
	size := min(passageSize+1, len(text)/heldBackOf)
	if size < 2 {
		return corpus{}, fmt.Errorf("%s has %d bytes of text; training and holding some back needs at least %d", path, len(text), 2*heldBackOf)
	}
	count := len(text) / size
	every := max(heldBackOf, count/maxHeldBack)
	var c corpus
	for i := range count {
		if passage := text[i*size:][:size]; i%every == every-1 && len(c.heldBack) < maxHeldBack {
			c.heldBack = append(c.heldBack, passage)
		} else {
			c.training = append(c.training, passage)
		}
	}
	return c, nil
}

func (p passages) loader() data.Loader {
	return data.Loader{Examples: len(p), BatchSize: batchSize, Collate: p.collate, Prefetch: 2}
}

// collate returns the bytes of some passages, and the byte after each, as int32
// [steps, batch].
func (p passages) collate(indices []int) (data.Batch, error) {
	var batch data.Batch
	for offset := range 2 {
		rows := make([][]int32, len(indices))
		for row, i := range indices {
			rows[row] = make([]int32, len(p[i])-1)
			for step := range rows[row] {
				rows[row][step] = int32(p[i][step+offset])
			}
		}
		t, _, err := data.Pad(rows, data.Padding[int32]{})
		if err != nil {
			return nil, err
		}
		batch = append(batch, t)
	}
	return batch, nil
}

// goRoot asks the go command where it is installed, or else assumes the
// installation that built this program.
func goRoot(ctx context.Context) string {
	if root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output(); err == nil {
		return strings.TrimSpace(string(root))
	}
	return build.Default.GOROOT
}

// readGoSource joins some of the standard library's packages, without their tests.
func readGoSource(root string) ([]byte, error) {
	var text []byte
	for _, pattern := range []string{"archive/*", "bufio", "bytes", "encoding/*", "fmt", "go/*", "io", "strings", "sync", "text/*"} {
		paths, _ := filepath.Glob(filepath.Join(root, "src", pattern, "*.go")) // fails only on a bad pattern
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			source, err := data.ReadText(path)
			if err != nil {
				return nil, err
			}
			text = append(text, source...)
		}
	}
	if len(text) == 0 {
		return nil, fmt.Errorf("found no Go source in %q; name a text with -data", root)
	}
	return text, nil
}

// printable replaces whatever a terminal might take for a command.
func printable(text []byte) []byte {
	return bytes.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\n' || r == '\t' {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
