//go:build !linux

package tuner

// usageNow knows of no waits, since only Linux tells.
func usageNow() usage { return usage{} }
