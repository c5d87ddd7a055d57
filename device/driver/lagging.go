package driver

// LaggingReader is a [Buffer] that can be watched without emptying the queue.
type LaggingReader interface {
	// ReadLagging fills dst with the whole buffer as it was at the last call or later.
	// At the first call it may give zeros. It waits only for work that was queued before
	// the last call, and allocates nothing after the first. Calls do not overlap.
	ReadLagging(dst []byte) error
}
