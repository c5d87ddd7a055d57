package nvrtc

import "github.com/volute-ml/volute/device/internal/kernelcache"

// Compiler compiles for one kind of GPU and keeps the results on disk. It is
// safe for concurrent use, also by several processes.
type Compiler struct {
	target Target
	cache  *kernelcache.Cache
}

// NewCompiler returns a compiler for a target. [Load] must have
// succeeded. An empty folder, or one that cannot be written, only costs time.
func NewCompiler(target Target, folder string) *Compiler {
	return &Compiler{target: target, cache: kernelcache.New(folder)}
}

// Compiled returns the number of sources that were not found on disk.
func (c *Compiler) Compiled() int64 { return c.cache.Compiled() }

// Compile returns a module that the driver can load. The name is for messages.
func (c *Compiler) Compile(name, source string) ([]byte, error) {
	return c.cache.Image(loaded.info.Version+" "+c.target.String(), source, func() ([]byte, error) { return compile(source, name, c.target) })
}
