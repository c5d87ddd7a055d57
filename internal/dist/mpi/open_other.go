//go:build !((linux || darwin) && (amd64 || arm64) && !android)

package mpi

import "fmt"

func open(name string) (*library, error) {
	return nil, fmt.Errorf("%s can be loaded only on Linux and macOS", name)
}
