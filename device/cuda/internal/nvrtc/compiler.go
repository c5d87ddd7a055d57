package nvrtc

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

// maxFiles bounds the disk cache, at some tens of kilobytes a file.
const maxFiles = 8192

// cores bounds the compilations that run at once.
var cores = make(chan struct{}, runtime.GOMAXPROCS(0))

// Compiler compiles for one kind of GPU and keeps the results on disk. It is
// safe for concurrent use, also by several processes.
type Compiler struct {
	arch     string
	disk     diskcache.Cache
	prune    sync.Once
	compiled atomic.Int64
}

// NewCompiler returns a compiler for a compute capability. [Load] must have
// succeeded. An empty folder, or one that cannot be written, only costs time.
func NewCompiler(major, minor int, folder string) *Compiler {
	return &Compiler{
		arch: target(major, minor),
		disk: diskcache.Cache{Dir: folder, Extension: ".bin", Capacity: maxFiles},
	}
}

// Compiled returns the number of sources that were not found on disk.
func (c *Compiler) Compiled() int64 { return c.compiled.Load() }

// Compile returns a module that the driver can load. The name is for messages.
func (c *Compiler) Compile(name, source string) ([]byte, error) {
	digest := sha256.Sum256([]byte(loaded.info.Version + " " + c.arch + "\n" + source))
	key := hex.EncodeToString(digest[:16])
	if image := verified(c.disk.Get(key)); image != nil {
		return image, nil
	}
	cores <- struct{}{}
	image, err := compile(source, name, c.arch)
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

// verified returns the module in a file, or nil unless its checksum follows it:
// the driver does not survive a damaged module.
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
