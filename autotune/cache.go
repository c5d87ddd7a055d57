package autotune

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// capacity is the most entries kept in memory, and in the folder.
const capacity = 4096

// entry is a remembered choice.
type entry struct {
	Key    key     `json:"key"`
	Device string  `json:"device"`
	Op     string  `json:"op"`
	Winner string  `json:"winner"`
	Trials []Trial `json:"trials"`
	// Cut is the budget in force if time or memory kept a candidate from its
	// turn. A larger budget tunes the task again.
	Cut time.Duration `json:"cut_ns,omitempty"`
}

// cache keeps each entry in a file of its own, which a rename puts in place
// whole: processes need no lock, and a kill leaves no half-written entry.
// Whatever cannot be read is a miss, and what cannot be written stays in memory.
type cache struct {
	dir     string // empty if the user has no cache folder
	recent  *lru.Cache[key, entry]
	shipped func() map[key]entry
}

func newCache(config Config) *cache {
	recent, _ := lru.New[key, entry](capacity) // fails only for a size below 1
	return &cache{
		dir: cmp.Or(config.CacheDir, defaultDir()), recent: recent,
		shipped: sync.OnceValue(func() map[key]entry { return parse(config.Shipped) }),
	}
}

func defaultDir() string {
	if root := os.Getenv("VOLUTE_CACHE"); root != "" {
		return filepath.Join(root, "tuning")
	}
	if root, err := os.UserCacheDir(); err == nil {
		return filepath.Join(root, "volute", "tuning")
	}
	return ""
}

var (
	keyPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)
	// filePattern matches entries and their unfinished drafts. The folder may
	// hold other files, which are left alone.
	filePattern = regexp.MustCompile(`^[0-9a-f]{32}\.(json|\d+\.tmp)$`)
)

// parse returns the valid entries of a text that has one on each line.
func parse(text []byte) map[key]entry {
	entries := map[key]entry{}
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		var e entry
		if json.Unmarshal(line, &e) == nil && keyPattern.MatchString(string(e.Key)) && e.Winner != "" {
			entries[e.Key] = e
		}
	}
	return entries
}

func (c *cache) path(k key) string { return filepath.Join(c.dir, string(k)+".json") }

func (c *cache) get(k key) (entry, bool) {
	if e, ok := c.recent.Get(k); ok {
		return e, true
	}
	if c.dir != "" {
		text, _ := os.ReadFile(c.path(k))
		if e, ok := parse(text)[k]; ok {
			c.recent.Add(k, e)
			return e, true
		}
	}
	e, ok := c.shipped()[k]
	return e, ok
}

func (c *cache) put(k key, e entry) {
	e.Key = k
	c.recent.Add(k, e)
	_ = c.write(e) // a folder that cannot be written costs only time
}

func (c *cache) write(e entry) error {
	if c.dir == "" {
		return errors.New("there is no cache folder; set VOLUTE_CACHE")
	}
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return err
	}
	draft, err := os.CreateTemp(c.dir, string(e.Key)+".*.tmp")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_ = draft.Chmod(0o644) // an image is often tuned by one user and run by another
	if err := errors.Join(json.NewEncoder(draft).Encode(e), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), c.path(e.Key))
}

func (c *cache) files() []fs.DirEntry {
	files, _ := os.ReadDir(c.dir)
	return slices.DeleteFunc(files, func(f fs.DirEntry) bool { return !filePattern.MatchString(f.Name()) })
}

// prune removes the oldest files of a folder that is over capacity, and some
// more so that it is seldom needed.
func (c *cache) prune() {
	files := c.files()
	if len(files) <= capacity {
		return
	}
	written := map[string]time.Time{}
	for _, f := range files {
		if info, err := f.Info(); err == nil {
			written[f.Name()] = info.ModTime()
		}
	}
	slices.SortFunc(files, func(a, b fs.DirEntry) int { return written[b.Name()].Compare(written[a.Name()]) })
	for _, f := range files[capacity*3/4:] {
		os.Remove(filepath.Join(c.dir, f.Name()))
	}
}

// Export writes every choice that the tuner knows, for any device, as one JSON
// object a line. [Config.Shipped] and [Tuner.Import] take the result.
func (t *Tuner) Export(w io.Writer) error {
	entries := maps.Clone(t.cache.shipped())
	for _, f := range t.cache.files() {
		text, _ := os.ReadFile(filepath.Join(t.cache.dir, f.Name()))
		maps.Copy(entries, parse(text))
	}
	for _, e := range t.cache.recent.Values() {
		entries[e.Key] = e
	}
	encoder := json.NewEncoder(w)
	for _, k := range slices.Sorted(maps.Keys(entries)) {
		if err := encoder.Encode(entries[k]); err != nil {
			return err
		}
	}
	return nil
}

// Import stores exported choices in the cache folder, and returns their number.
func (t *Tuner) Import(exported []byte) (int, error) {
	entries := parse(exported)
	if len(entries) == 0 && len(bytes.TrimSpace(exported)) > 0 {
		return 0, errors.New("importing choices: no line is an exported choice; want plain JSON, one object a line")
	}
	defer t.cache.prune()
	for k, e := range entries {
		if err := t.cache.write(e); err != nil {
			return 0, fmt.Errorf("importing choices: %w", err)
		}
		t.cache.recent.Remove(k)
	}
	return len(entries), nil
}
