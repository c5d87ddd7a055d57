package nvrtc

import (
	"fmt"
	"slices"
)

// Target says what code to make. Compute capabilities are written as in NVIDIA's
// names, so 86 is 8.6.
type Target struct {
	arch    string // the instructions that a source may use; "compute_N" yields PTX
	machine string // what they are assembled for, if that is newer
}

func (t Target) String() string {
	if t.machine == "" {
		return t.arch
	}
	return t.arch + " on " + t.machine
}

// Knows reports whether the loaded library lists a compute capability.
func Knows(capability int) bool { return slices.Contains(loaded.archs, int32(capability)) }

// TargetFor returns the best code that the loaded library can make for a GPU.
func TargetFor(capability int) (Target, error) { return targetAmong(loaded.archs, capability) }

// targetAmong chooses from an ascending list.
func targetAmong(archs []int32, capability int) (Target, error) {
	const hopper = 90
	at, listed := slices.BinarySearch(archs, int32(capability))
	family := capability / 10 * 10
	switch {
	case listed && capability == hopper:
		return Target{arch: "sm_90a"}, nil // whose warps can trade registers
	case listed:
		return Target{arch: machineCode(capability)}, nil
	case slices.Contains(archs, int32(family)):
		// Machine code runs on the later members of its family.
		return Target{arch: machineCode(family)}, nil
	case at > 0:
		// The driver translates PTX for any later GPU.
		return Target{arch: fmt.Sprintf("compute_%d", archs[at-1])}, nil
	default:
		return Target{}, fmt.Errorf("NVRTC %s no longer compiles for it", loaded.info.Version)
	}
}

// Imitation returns code for one GPU from the PTX of another, or from as much of it
// as the first understands.
func Imitation(imitated, actual int) Target {
	if imitated >= actual {
		return Target{arch: machineCode(actual)}
	}
	return Target{arch: machineCode(imitated), machine: machineCode(actual)}
}

func machineCode(capability int) string { return fmt.Sprintf("sm_%d", capability) }

func (t Target) flags() []string {
	flags := []string{"--gpu-architecture=" + t.arch}
	if t.machine != "" {
		flags = append(flags, "--ptxas-options=--gpu-name="+t.machine)
	}
	return flags
}
