package serve

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/volute-ml/volute/graph"
)

// Stats holds counters for a service to publish, through expvar for example.
type Stats struct {
	// Stats counts a call for each batch.
	graph.Stats
	// Requests counts the calls and steps that have run, Rejected those that met
	// [ErrOverloaded], and Abandoned those whose context ended while they waited.
	Requests, Rejected, Abandoned int64
	// Pending is how many requests are waiting or running now.
	Pending int64
	// QueueTime is the time that the requests have spent waiting for their batches, in all.
	QueueTime time.Duration
	// BatchSizes counts the batches of 1 request, of 2, of up to 4, of up to 8 and so on.
	// The last counts all larger ones too.
	BatchSizes [sizeClasses]int64
	// Streams is how many are open.
	Streams int64
}

const sizeClasses = 12

type counters struct {
	requests, rejected, abandoned atomic.Int64
	pending, streams              atomic.Int64
	queueTime                     atomic.Int64
	batchSizes                    [sizeClasses]atomic.Int64
}

// admit counts a request as pending, if there is room for it.
func (c *counters) admit(limit int) error {
	if c.pending.Add(1) <= int64(limit) {
		return nil
	}
	c.pending.Add(-1)
	c.rejected.Add(1)
	return fmt.Errorf("%w: %d requests are waiting or running, which is Config.MaxQueue", ErrOverloaded, limit)
}

func (c *counters) batched(requests []*request, start time.Time) {
	var waited time.Duration
	for _, r := range requests {
		waited += start.Sub(r.arrived)
	}
	c.queueTime.Add(int64(waited))
	c.requests.Add(int64(len(requests)))
	c.batchSizes[min(bits.Len(uint(len(requests)-1)), sizeClasses-1)].Add(1)
}

// Stats returns the server's counters.
func (s *Server) Stats() Stats {
	c := &s.counters
	stats := Stats{
		Stats:     graph.Stats(s.engine.Stats()),
		Requests:  c.requests.Load(),
		Rejected:  c.rejected.Load(),
		Abandoned: c.abandoned.Load(),
		Pending:   c.pending.Load(),
		QueueTime: time.Duration(c.queueTime.Load()),
		Streams:   c.streams.Load(),
	}
	for i := range stats.BatchSizes {
		stats.BatchSizes[i] = c.batchSizes[i].Load()
	}
	return stats
}
