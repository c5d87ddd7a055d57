package driver

// Subprogram is a kernel that is made of a device's other kernels. Every device links it,
// by way of [Inlined].
type Subprogram struct {
	Bytes int // of workspace
	// Steps returns what runs in the place of a step with this kernel.
	Steps func(Step) []Step
}

// Workspace implements [Kernel].
func (s Subprogram) Workspace() int { return s.Bytes }

// Inlined returns the steps with each subprogram's in its place. It does not enter loops.
func Inlined(steps []Step) []Step {
	flat := make([]Step, 0, len(steps))
	for _, s := range steps {
		if subprogram, ok := s.Kernel.(Subprogram); ok {
			flat = append(flat, Inlined(subprogram.Steps(s))...)
		} else {
			flat = append(flat, s)
		}
	}
	return flat
}
