package launch

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const reportVariable = "VOLUTE_TEST_REPORT"

// TestMain lets the tests start this program as a rank.
func TestMain(m *testing.M) {
	if os.Getenv(reportVariable) != "" {
		fmt.Printf("size %d, daemon %d with %d CPUs\n", Here().Size, Daemon(), Daemon().cpus())
		return
	}
	m.Run()
}

// report runs a script, which finds this program in $0.
func report(t *testing.T, terminal *os.File, environment string, flags, script string) string {
	cmd := exec.CommandContext(t.Context(), "sh", flags, script, os.Args[0])
	cmd.Env = append(strings.Fields(environment), reportVariable+"=1", "PATH="+os.Getenv("PATH"))
	if terminal != nil {
		cmd.Stdin = terminal
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestTheLauncherIsFoundBehindWrapperScripts(t *testing.T) {
	const rank = "PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2"
	want := fmt.Sprintf("size 2, daemon %d with %d CPUs\n", os.Getpid(), runtime.NumCPU())
	assert.Equal(t, want, report(t, nil, rank, "-c", `sh -c '"$0"; exit' "$0"; exit`))
}

func openTerminal(t *testing.T) *os.File {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { master.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { terminal.Close() })
	return terminal
}

func TestOnlyWhatIsTypedIntoSlurmsShellIsAlone(t *testing.T) {
	const (
		task   = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=4 SLURM_PTY_PORT=4242"
		script = `SLURM_TASK_PID=$$ "$0"; exit`
	)
	assert.Contains(t, report(t, openTerminal(t), task, "-mc", script), "size 1,", "srun --pty bash, with its job control")
	assert.Contains(t, report(t, openTerminal(t), task, "-c", script), "size 4,", "srun --pty script")
	assert.Contains(t, report(t, nil, task, "-c", script), "size 4,", "a further srun from that shell")
}
