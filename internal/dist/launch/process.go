package launch

import (
	"fmt"
	"os"
	"strings"
	"sync"
)

// Process is a process's number. Only Linux tells anything about it.
type Process int

// Daemon returns the launcher's process on this machine: the nearest ancestor that
// does not have this process's place, as a wrapper script has.
var Daemon = sync.OnceValue(func() Process {
	p := Process(os.Getppid())
	for Here().Launcher != None && p.place() == Here() {
		p = p.status().parent
	}
	return p
})

func (p Process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p, name) }

func (p Process) read(name string) string {
	text, _ := os.ReadFile(p.path(name)) // it may be gone, or another user's
	return string(text)
}

func (p Process) place() Place {
	variables := map[string]string{}
	for setting := range strings.SplitSeq(p.read("environ"), "\x00") {
		name, value, _ := strings.Cut(setting, "=")
		variables[name] = value
	}
	return Find(func(name string) string { return variables[name] })
}

// Executable returns the path of the program that p runs.
func (p Process) Executable() (string, error) { return os.Readlink(p.path("exe")) }

// status is zero for a process that has ended.
type status struct {
	parent, group Process
}

func (p Process) status() status {
	stat := p.read("stat")
	afterName := stat[strings.LastIndexByte(stat, ')')+1:]
	var state string
	var s status
	if _, err := fmt.Sscan(afterName, &state, &s.parent, &s.group); err != nil || state == "Z" {
		return status{}
	}
	return s
}

// isInteractive reports whether a task reads a terminal and has put this process
// into a group of its own, as a shell does only for what is typed into it.
func isInteractive(task int) bool {
	shell := Process(task)
	input, _ := os.Readlink(shell.path("fd/0"))
	return strings.HasPrefix(input, "/dev/pts/") && shell.status().group != Process(os.Getpid()).status().group
}
