// Package diskcache keeps what is slow to make and safe to lose: compiled
// kernels, the tuner's choices and downloads.
package diskcache

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// Folder returns the folder for one kind of file: name under $VOLUTE_CACHE, or
// else under "volute" in the user's cache folder.
func Folder(name string) (string, error) {
	if root := os.Getenv("VOLUTE_CACHE"); root != "" {
		return filepath.Join(root, name), nil
	}
	root, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w: %w", errNoFolder, err)
	}
	return filepath.Join(root, "volute", name), nil
}

var errNoFolder = errors.New("there is no cache folder; set VOLUTE_CACHE")

// Cache keeps each entry in a file of its own, which a rename puts in place
// whole: processes need no lock, and a kill leaves no half-written entry. Files
// are not synced, so after a power cut a reader may find a damaged one.
//
// A key is 32 hexadecimal digits. Other files in the folder are left alone.
type Cache struct {
	Dir       string // if empty, nothing is kept
	Extension string // of an entry's file, with its dot
	Capacity  int    // the most entries that Prune lets stay
}

// Path returns the file of an entry.
func (c Cache) Path(key string) string { return filepath.Join(c.Dir, key+c.Extension) }

// Get returns an entry, or nil if it cannot be read.
func (c Cache) Get(key string) []byte {
	if c.Dir == "" {
		return nil
	}
	data, err := os.ReadFile(c.Path(key))
	if err != nil {
		return nil
	}
	return data
}

// Put stores an entry.
func (c Cache) Put(key string, data []byte) error {
	if c.Dir == "" {
		return errNoFolder
	}
	if err := os.MkdirAll(c.Dir, 0o755); err != nil {
		return err
	}
	draft, err := os.CreateTemp(c.Dir, key+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_ = draft.Chmod(0o644) // an image is often filled by one user and run by another
	_, err = draft.Write(data)
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), c.Path(key))
}

// All yields every entry.
func (c Cache) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, f := range c.files() {
			data, err := os.ReadFile(filepath.Join(c.Dir, f.Name()))
			if err == nil && filepath.Ext(f.Name()) == c.Extension && !yield(data) {
				return
			}
		}
	}
}

// files lists the entries, and the drafts that killed writers left.
func (c Cache) files() []fs.DirEntry {
	ours := regexp.MustCompile(`^[0-9a-f]{32}(` + regexp.QuoteMeta(c.Extension) + `|\.\d+\.tmp)$`)
	files, _ := os.ReadDir(c.Dir)
	return slices.DeleteFunc(files, func(f fs.DirEntry) bool { return !ours.MatchString(f.Name()) })
}

// Prune removes the oldest entries of a cache that is over capacity, until a
// quarter of it is free, so that it is seldom needed.
func (c Cache) Prune() {
	files := c.files()
	if len(files) <= c.Capacity {
		return
	}
	written := map[string]time.Time{}
	for _, f := range files {
		if info, err := f.Info(); err == nil {
			written[f.Name()] = info.ModTime()
		}
	}
	slices.SortFunc(files, func(a, b fs.DirEntry) int { return written[b.Name()].Compare(written[a.Name()]) })
	for _, f := range files[c.Capacity*3/4:] {
		_ = os.Remove(filepath.Join(c.Dir, f.Name())) // another process may have been quicker
	}
}
