package tuner

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

func usageNow() (u usage) {
	text, _ := os.ReadFile("/proc/thread-self/schedstat")
	var ran time.Duration
	_, _ = fmt.Sscan(string(text), &ran, &u.waited)
	var worked unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &worked)
	u.worked = time.Duration(worked.Nano())
	return u
}
