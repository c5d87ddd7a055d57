package cuda

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
)

func TestManyCallersShareTheCopiers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2 * coresPerHelper))
	var callers sync.WaitGroup
	for caller := range 3 {
		callers.Go(func() {
			const offset, gap = 1000, 77
			source := rand.NewChaCha8([32]byte{byte(caller)})
			for range 20 {
				want := make([]byte, 2*(1+rand.New(source).IntN(1<<19))+gap)
				size := (len(want) - gap) / 2
				_, _ = source.Read(want)
				clear(want[size:][:gap])
				parts := driver.Parts{{Offset: offset, Data: make([]byte, size)}, {Offset: offset + size + gap, Data: make([]byte, size)}}
				copiers.run(transfer{staged: want, offset: offset, reads: true}, parts)
				got := bytes.Repeat([]byte{1}, len(want))
				copiers.run(transfer{staged: got, offset: offset}, parts)
				assert.True(t, bytes.Equal(want, got), "%d bytes", len(want))
			}
		})
	}
	callers.Wait()
}
