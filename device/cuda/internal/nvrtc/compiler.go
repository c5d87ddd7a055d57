package nvrtc

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxFiles bounds the disk cache, at some tens of kilobytes a file.
const maxFiles = 8192

// cores bounds the compilations that run at once.
var cores = make(chan struct{}, runtime.GOMAXPROCS(0))

// Compiler compiles for one kind of GPU and keeps the results on disk. It is
// safe for concurrent use, also by several processes.
type Compiler struct {
	arch, folder string
	prune        sync.Once
	compiled     atomic.Int64
}

// NewCompiler returns a compiler for a compute capability. [Load] must have
// succeeded. An empty folder, or one that cannot be written, only costs time.
func NewCompiler(major, minor int, folder string) *Compiler {
	return &Compiler{arch: target(major, minor), folder: folder}
}

// Compiled returns the number of sources that were not found on disk.
func (c *Compiler) Compiled() int64 { return c.compiled.Load() }

// Compile returns a module that the driver can load. The name is for messages.
func (c *Compiler) Compile(name, source string) ([]byte, error) {
	key := sha256.Sum256([]byte(loaded.info.Version + " " + c.arch + "\n" + source))
	path := filepath.Join(c.folder, hex.EncodeToString(key[:16])+".bin")
	if image := read(path); c.folder != "" && image != nil {
		return image, nil
	}
	cores <- struct{}{}
	image, err := compile(source, name, c.arch)
	<-cores
	c.compiled.Add(1)
	if err == nil && c.folder != "" {
		c.prune.Do(func() { prune(c.folder, maxFiles) })
		write(path, image)
	}
	return image, err
}

// read returns nil unless the file ends in the checksum of the rest: the
// driver does not survive a damaged module.
func read(path string) []byte {
	data, err := os.ReadFile(path)
	n := len(data) - sha256.Size
	if err != nil || n <= 0 {
		return nil
	}
	if sum := sha256.Sum256(data[:n]); !bytes.Equal(sum[:], data[n:]) {
		return nil
	}
	return data[:n]
}

// write needs no lock or rename, since read takes a partial file for a miss.
func write(path string, image []byte) {
	sum := sha256.Sum256(image)
	if os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = os.WriteFile(path, slices.Concat(image, sum[:]), 0o600)
	}
}

// prune removes the older half of the modules once there are more than limit.
func prune(folder string, limit int) {
	paths, _ := filepath.Glob(filepath.Join(folder, "*.bin"))
	if len(paths) <= limit {
		return
	}
	written := map[string]time.Time{}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			written[path] = info.ModTime()
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return written[a].Compare(written[b]) })
	for _, path := range paths[:len(paths)-limit/2] {
		_ = os.Remove(path)
	}
}
