// Package pages takes memory from the operating system, outside the Go heap.
// Such memory does not move the collector's target, goes back the moment it is
// freed, and can fail to be allocated without ending the process.
package pages

import "sync"

// Limit returns the bytes of memory that the process can have at most.
var Limit = sync.OnceValue(limit)
