package tuner

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/volute-ml/volute/autotune"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/internal/files/diskcache"
)

// capacity is the most entries kept in memory, and in the folder.
const capacity = 4096

// entry is a remembered choice.
type entry struct {
	Key    key              `json:"key"`
	Device string           `json:"device"`
	Op     string           `json:"op"`
	Winner string           `json:"winner"`
	Trials []autotune.Trial `json:"trials"`
	// Cut is the budget in force if time or memory kept a candidate from its
	// turn. A larger budget tunes the task again.
	Cut time.Duration `json:"cut_ns,omitempty"`

	// doubtful says that another model was being tuned meanwhile, or that a busy machine overruled
	// the device's order. Later processes measure again.
	doubtful bool
}

// cache keeps entries on disk, and the recent ones in memory too. Whatever cannot
// be read is a miss, and what cannot be written stays in memory.
type cache struct {
	disk    diskcache.Cache
	recent  *lru.Cache[key, entry]
	shipped func() map[key]entry
}

func newCache(config autotune.Config) *cache {
	recent, _ := lru.New[key, entry](capacity) // fails only for a size below 1
	return &cache{
		disk:    diskcache.Cache{Dir: cmp.Or(config.CacheDir, defaultDir()), Extension: ".json", Capacity: capacity},
		recent:  recent,
		shipped: sync.OnceValue(func() map[key]entry { return parse(config.Shipped) }),
	}
}

// defaultDir is empty if the user has no cache folder.
func defaultDir() string {
	dir, _ := diskcache.Folder("tuning")
	return dir
}

var keyPattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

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

func (c *cache) get(k key) (entry, bool) {
	if e, ok := c.recent.Get(k); ok {
		return e, true
	}
	if e, ok := parse(c.disk.Get(string(k)))[k]; ok {
		c.recent.Add(k, e)
		return e, true
	}
	e, ok := c.shipped()[k]
	return e, ok
}

func (c *cache) put(k key, e entry) {
	e.Key = k
	c.recent.Add(k, e)
	if !e.doubtful {
		_ = c.write(e) // a folder that cannot be written costs only time
	}
}

func (c *cache) write(e entry) error {
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return c.disk.Put(string(e.Key), append(line, '\n'))
}

func (c *cache) prune() { c.disk.Prune() }

// Export implements [autotune.Tuner].
func (t *Tuner) Export(w io.Writer) error {
	entries := maps.Clone(t.cache.shipped())
	for text := range t.cache.disk.All() {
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

// Import implements [autotune.Tuner].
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
