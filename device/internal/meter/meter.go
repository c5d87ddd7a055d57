// Package meter counts what a device does.
package meter

import (
	"maps"
	"sync"

	"github.com/volute-ml/volute/device/driver"
)

// Meter keeps a device's statistics. It is safe for concurrent use.
type Meter struct {
	mu    sync.Mutex
	stats driver.Stats
}

// Allocated counts new memory.
func (m *Meter) Allocated(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Allocations++
	m.stats.LiveBytes += int64(bytes)
	m.stats.PeakBytes = max(m.stats.PeakBytes, m.stats.LiveBytes)
}

// Freed counts memory that is given back.
func (m *Meter) Freed(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.LiveBytes -= int64(bytes)
}

// Synced counts a wait for the queue.
func (m *Meter) Synced() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Syncs++
}

// Count changes one of the device's own counters.
func (m *Meter) Count(counter string, delta int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stats.Counters == nil {
		m.stats.Counters = map[string]int64{}
	}
	m.stats.Counters[counter] += delta
}

// Read returns a copy of the statistics.
func (m *Meter) Read() driver.Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	stats.Counters = map[string]int64{}
	maps.Copy(stats.Counters, m.stats.Counters)
	return stats
}
