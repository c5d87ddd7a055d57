// Package files lists the files of a data set, and works through them on all cores.
package files

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// litter is what file managers and archivers leave in folders without hiding it.
var litter = []string{"thumbs.db", "desktop.ini", "__macosx"}

// Below returns the files in and below a folder, in the order of their names. It follows
// links, and passes over litter and names that start with a dot.
func Below(dir string) ([]string, error) { return below(dir, nil) }

func below(dir string, parents []fs.FileInfo) ([]string, error) {
	self, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(parents, func(parent fs.FileInfo) bool { return os.SameFile(parent, self) }) {
		return nil, fmt.Errorf("%s links to a folder that it lies in", dir)
	}
	entries, err := In(dir)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, entry := range entries {
		if !entry.IsDir {
			paths = append(paths, entry.Path)
			continue
		}
		more, err := below(entry.Path, append(parents, self))
		if err != nil {
			return nil, err
		}
		paths = append(paths, more...)
	}
	return paths, nil
}

// Entry is a plain file or a folder.
type Entry struct {
	Path  string
	IsDir bool
}

// In is like [Below], but lists one folder alone.
func In(dir string) ([]Entry, error) {
	listed, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, entry := range listed {
		if strings.HasPrefix(entry.Name(), ".") || slices.Contains(litter, strings.ToLower(entry.Name())) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		mode := entry.Type()
		if mode&fs.ModeSymlink != 0 {
			target, err := os.Stat(path)
			if err != nil {
				return nil, err
			}
			mode = target.Mode()
		}
		if !mode.IsDir() && !mode.IsRegular() {
			return nil, fmt.Errorf("%s is neither a file nor a folder", path)
		}
		entries = append(entries, Entry{path, mode.IsDir()})
	}
	return entries, nil
}

// Each calls work for 0 to n-1 on all cores. It stops at an error, and returns that of
// the lowest number.
func Each(n int, work func(i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, n)
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				errs[i] = work(i)
				if errs[i] != nil {
					next.Store(int64(n))
				}
			}
		})
	}
	workers.Wait()
	return cmp.Or(errs...)
}
