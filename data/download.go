package data

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/volute-ml/volute/internal/files/atomicfile"
	"github.com/volute-ml/volute/internal/files/diskcache"
)

// Remote is a file to download.
type Remote struct {
	URL string
	// Name is the file's path within the cache, with forward slashes.
	Name string
	// SHA256, in hexadecimal, is that of the content after any gzip is undone, so
	// it holds for a mirror that has compressed the file anew.
	SHA256 string
}

// stallLimit is how long a server may send nothing.
const stallLimit = time.Minute

// Fetch returns the path of the file in the cache, and first downloads it unless
// a sound copy is there. The cache is "data" under $VOLUTE_CACHE, or under
// "volute" in the user's cache folder. A line goes to log, if that is not nil,
// when a download starts.
func (r Remote) Fetch(ctx context.Context, log io.Writer) (string, error) {
	path, err := r.path()
	if err != nil {
		return "", err
	}
	if cached, err := os.Open(path); err == nil {
		if err := errors.Join(r.check(cached), cached.Close()); err == nil {
			return path, nil
		}
	}
	if log != nil {
		fmt.Fprintf(log, "downloading %s to %s\n", r.URL, path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return "", err
	}
	if err := atomicfile.Write(path, func(w io.Writer) error { return r.download(ctx, w) }); err != nil {
		return "", fmt.Errorf("downloading %s: %w", r.URL, err)
	}
	return path, nil
}

func (r Remote) path() (string, error) {
	if sum, err := hex.DecodeString(r.SHA256); err != nil || len(sum) != sha256.Size {
		return "", fmt.Errorf("%q is not a SHA-256 checksum", r.SHA256)
	}
	name, err := filepath.Localize(r.Name)
	if err != nil || name == "." {
		return "", fmt.Errorf("%q is not a file's path within the cache", r.Name)
	}
	folder, err := diskcache.Folder("data")
	if err != nil {
		return "", err
	}
	return filepath.Join(folder, name), nil
}

func (r Remote) download(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallLimit, func() { cancel(fmt.Errorf("the server sent nothing for %v", stallLimit)) })
	defer stall.Stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.URL, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %s", response.Status)
	}
	return r.check(io.TeeReader(response.Body, watched{w, stall}))
}

// watched puts a timer back at every write.
type watched struct {
	io.Writer
	timer *time.Timer
}

func (w watched) Write(p []byte) (int, error) {
	w.timer.Reset(stallLimit)
	return w.Writer.Write(p)
}

// check reads a file to its end, and compares its checksum.
func (r Remote) check(file io.Reader) error {
	content, err := decompressed(file)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if _, err := io.Copy(hash, content); err != nil {
		return err
	}
	if sum := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(sum, r.SHA256) {
		return fmt.Errorf("the checksum is %s, want %s", sum, r.SHA256)
	}
	return nil
}
