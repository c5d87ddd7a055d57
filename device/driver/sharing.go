package driver

// Sharer is a [Device] whose kernels can read the host's memory where it lies.
type Sharer interface {
	// Share returns a buffer over data that never changes, and that nothing may write
	// to. It returns nil if that memory does not suit the device.
	Share(data []byte) Buffer
}
