// Package literal finds the integers that are written in some of the running program's
// functions. A trace cannot show what a model compares its sizes with, but its code can.
// On other processors than amd64 and arm64 it finds none.
package literal

import (
	"maps"
	"math"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"unsafe"
)

// mostFunctions bounds the search.
const mostFunctions = 256

// search is what has been found so far.
type search struct {
	numbers map[int]bool
	met     map[uintptr]bool // the functions' entries
	follows bool
}

// In returns the magnitudes, in order, of the 32-bit integers in the functions that hold
// some addresses. Some are no part of the source, such as the sizes of frames.
func In(addresses []uintptr) []int { return find(addresses, false) }

// From is [In] with the functions that those call directly within their own packages.
func From(addresses []uintptr) []int { return find(addresses, true) }

func find(addresses []uintptr, follows bool) []int {
	s := &search{numbers: map[int]bool{}, met: map[uintptr]bool{}, follows: follows}
	for queue := slices.Clone(addresses); len(queue) > 0 && len(s.met) < mostFunctions; queue = queue[1:] {
		queue = append(queue, s.visit(queue[0])...)
	}
	return slices.Sorted(maps.Keys(s.numbers))
}

// visit reads a function, and returns those to read after it.
func (s *search) visit(address uintptr) (next []uintptr) {
	entry := entryOf(address)
	if entry == 0 || s.met[entry] {
		return nil
	}
	s.met[entry] = true
	numbers, targets := decode(codeAt(entry))
	for _, n := range numbers {
		magnitude := math.Abs(float64(n))
		if magnitude > math.MaxUint32 { // a test for multiples of c compares with 2⁶⁴/c
			magnitude = math.Round(0x1p64 / magnitude)
		}
		if 0 < magnitude && magnitude <= math.MaxInt32 {
			s.numbers[int(magnitude)] = true
		}
	}
	for _, offset := range targets {
		if target := entry + uintptr(offset); s.follows && packageOf(target) == packageOf(entry) {
			next = append(next, target)
		}
	}
	return next
}

// entryOf returns the start of the function that holds an address, or 0.
func entryOf(address uintptr) uintptr {
	if f := runtime.FuncForPC(address); f != nil {
		return f.Entry()
	}
	return 0
}

func packageOf(address uintptr) string {
	name, _, _ := strings.Cut(runtime.FuncForPC(address).Name(), "[")
	folder, last := path.Split(name)
	last, _, _ = strings.Cut(last, ".")
	return folder + last
}

// codeAt returns a copy of a function's instructions, or nil where the system hides them.
func codeAt(entry uintptr) []byte {
	const alignment = 16 // of functions
	size := uintptr(alignment)
	for entryOf(entry+size) == entry {
		size += alignment
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	start := *(**byte)(unsafe.Pointer(&entry)) // code never moves
	return slices.Clone(unsafe.Slice(start, size))
}
