package cuda

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The first compilation of NVRTC 13.0 and older leaves Go's handlers without a stack of their own.
func TestCtrlCArrivesAfterACompilation(t *testing.T) {
	_, err := offline(t).compiler.Compile("unique", "// "+t.TempDir())
	require.NoError(t, err)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, stop := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		arrived := make(chan os.Signal, 1)
		signal.Notify(arrived, stop)
		require.NoError(t, syscall.Tgkill(os.Getpid(), syscall.Gettid(), stop))
		assert.Equal(t, stop, <-arrived)
		signal.Stop(arrived)
	}
}
