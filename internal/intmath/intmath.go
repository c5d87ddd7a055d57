// Package intmath rounds counts and sizes, which are never negative.
package intmath

// CeilDiv returns how many groups of a size hold n things.
func CeilDiv(n, size int) int { return (n + size - 1) / size }

// RoundUp returns the least multiple of a unit that is at least n.
func RoundUp(n, unit int) int { return CeilDiv(n, unit) * unit }
