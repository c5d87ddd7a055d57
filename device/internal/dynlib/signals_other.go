//go:build !(linux || darwin) || android || ios || !(amd64 || arm64)

package dynlib

// KeepSignals has nothing to keep here.
func KeepSignals() (restore func()) { return func() {} }
