package driver

// Sharer is a [Device] whose kernels can read the host's memory where it lies.
type Sharer interface {
	// Share returns a buffer over data that never changes, and that nothing may write
	// to. It returns nil if that memory does not suit the device.
	Share(data []byte) Buffer
}

// Shelver is a [Buffer] that can give up its memory while staying readable, so that
// weights which have been rewritten for their kernels are not held twice.
type Shelver interface {
	// Seal says that the buffer will never be written again. One from [Sharer] is sealed
	// from the start.
	Seal()
	// Shelve says that a sealed buffer will not be read for long. It does nothing to others.
	Shelve()
}
