// Package kernelcache keeps a GPU's compiled kernels on disk.
package kernelcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/volute-ml/volute/internal/files/diskcache"
)

// maxFiles bounds the cache, at some tens of kilobytes a file.
const maxFiles = 8192

// cores bounds the compilations that run at once.
var cores = make(chan struct{}, runtime.GOMAXPROCS(0))

// Cache is safe for concurrent use, also by several processes.
type Cache struct {
	disk     diskcache.Cache
	prune    sync.Once
	compiled atomic.Int64
}

// New returns the cache in a folder. An empty name, or a folder that cannot be written,
// only costs time.
func New(folder string) *Cache {
	return &Cache{disk: diskcache.Cache{Dir: folder, Extension: ".bin", Capacity: maxFiles}}
}

// Compiled returns the number of sources that were not found on disk.
func (c *Cache) Compiled() int64 { return c.compiled.Load() }

// Image returns what compile makes of a source, or has made of it before. Compiler names
// all else that the result depends on.
func (c *Cache) Image(compiler, source string, compile func() ([]byte, error)) ([]byte, error) {
	digest := sha256.Sum256([]byte(compiler + "\n" + source))
	key := hex.EncodeToString(digest[:16])
	if image := verified(c.disk.Get(key)); image != nil {
		return image, nil
	}
	cores <- struct{}{}
	image, err := compile()
	<-cores
	c.compiled.Add(1)
	if err != nil {
		return nil, err
	}
	c.prune.Do(c.disk.Prune)
	checksum := sha256.Sum256(image)
	_ = c.disk.Put(key, slices.Concat(image, checksum[:]))
	return image, nil
}

// verified returns the image in a file, or nil unless its checksum follows it: a driver
// does not survive a damaged one.
func verified(file []byte) []byte {
	n := len(file) - sha256.Size
	if n <= 0 {
		return nil
	}
	checksum := sha256.Sum256(file[:n])
	if !bytes.Equal(checksum[:], file[n:]) {
		return nil
	}
	return file[:n]
}
