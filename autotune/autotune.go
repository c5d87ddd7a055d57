// Package autotune steers and reports the choice among a device's kernels.
//
// A device offers candidates for each task of a graph. The tuner drops those
// that its policy forbids, runs the rest on made-up data in memory of its own,
// checks each against the trusted one, and keeps the fastest. It remembers the
// choice for later processes.
package autotune

import "io"

// Tuner gives access to the remembered choices. The function graph.Tuner returns one.
// It is safe for concurrent use.
type Tuner interface {
	// Export writes every choice that the tuner knows, for any device, as one JSON
	// object a line. [Config.Shipped] and Import take the result.
	Export(w io.Writer) error
	// Import stores exported choices in the cache folder, and returns their number.
	Import(exported []byte) (int, error)
}
