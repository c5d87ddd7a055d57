//go:build !(linux || darwin || windows) || android || ios || !(amd64 || arm64)

package dynlib

const supported = false

func load(string) (*Library, error) { return nil, ErrUnsupported }

func (*Library) unload() {}

func (*Library) bind(string, any) bool { return false }

// Call is never reached here, since nothing can be bound.
func (Quick) Call(...uintptr) int32 { panic(ErrUnsupported) }
