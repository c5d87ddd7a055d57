//go:build !linux || android || !(amd64 || arm64)

package dynlib

const supported = false

func load(string) (*Library, error) { return nil, ErrUnsupported }

func (*Library) unload() {}

func (*Library) bind(string, any) bool { return false }
