package cuda

import (
	"maps"
	"sync"

	"github.com/volute-ml/volute/device/driver"
)

// meter keeps a device's statistics.
type meter struct {
	mu    sync.Mutex
	stats driver.Stats
}

func (m *meter) allocated(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Allocations++
	m.stats.LiveBytes += int64(bytes)
	m.stats.PeakBytes = max(m.stats.PeakBytes, m.stats.LiveBytes)
}

func (m *meter) freed(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.LiveBytes -= int64(bytes)
}

func (m *meter) synced() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats.Syncs++
}

func (m *meter) count(counter string, delta int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stats.Counters == nil {
		m.stats.Counters = map[string]int64{}
	}
	m.stats.Counters[counter] += delta
}

func (m *meter) read() driver.Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	stats := m.stats
	stats.Counters = map[string]int64{}
	maps.Copy(stats.Counters, m.stats.Counters)
	return stats
}
