package hostmem

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroup is a control group of Linux that holds the process, directly or further down.
type cgroup struct {
	dir string
	cgroupVersion
}

// cgroupVersion names a group's file with its limit, and the lines of memory.stat
// that count what the system cannot reclaim.
type cgroupVersion struct {
	limitFile string
	held      []string
}

var (
	cgroupV1 = cgroupVersion{"memory.limit_in_bytes", []string{"total_rss", "total_shmem"}}
	cgroupV2 = cgroupVersion{"memory.max", []string{"anon", "shmem"}}
)

// findCgroups lists the process's memory group and all above it, as far as they
// are mounted. Slurm and systemd set their limits anywhere on that way.
func findCgroups(root fs.FS) []cgroup {
	var groups []cgroup
	for _, membership := range fieldsOfLines(root, "proc/self/cgroup", ":") {
		if len(membership) < 3 {
			continue
		}
		controllers := membership[1]
		own := strings.Join(membership[2:], ":")
		for _, mount := range fieldsOfLines(root, "proc/self/mountinfo", " ") {
			if version, ok := versionOf(mount, controllers); ok {
				groups = append(groups, ancestry(own, mount[3], mount[4], version)...)
			}
		}
	}
	return groups
}

// versionOf reports whether a line of mountinfo has the memory controller of a
// hierarchy. The one of version 2 names no controllers.
func versionOf(mount []string, controllers string) (cgroupVersion, bool) {
	const fewestFields = 10
	if len(mount) < fewestFields {
		return cgroupVersion{}, false
	}
	kind := mount[len(mount)-3]
	options := mount[len(mount)-1]
	if controllers == "" {
		return cgroupV2, kind == "cgroup2"
	}
	hasMemory := func(list string) bool { return slices.Contains(strings.Split(list, ","), "memory") }
	return cgroupV1, kind == "cgroup" && hasMemory(controllers) && hasMemory(options)
}

// ancestry lists the groups from own up to top, which is mounted at a folder.
func ancestry(own, top, mountedAt string, version cgroupVersion) []cgroup {
	below, inside := strings.CutPrefix(own+"/", strings.TrimSuffix(top, "/")+"/")
	if !inside || strings.HasPrefix(below, "..") {
		below = "" // a container that sees only its own group
	}
	var groups []cgroup
	for dir := path.Join(".", below); ; dir = path.Dir(dir) {
		groups = append(groups, cgroup{path.Join(".", mountedAt, dir), version})
		if dir == "." {
			return groups
		}
	}
}

// room returns how much more fits in the group, of which this process holds own bytes.
func (g cgroup) room(root fs.FS, own int64) int64 {
	text, _ := fs.ReadFile(root, path.Join(g.dir, g.limitFile))
	limit, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if err != nil { // no file, or "max"
		return math.MaxInt64
	}
	var held int64 // by all its processes, such as a job's other ranks
	for _, line := range fieldsOfLines(root, path.Join(g.dir, "memory.stat"), " ") {
		if len(line) == 2 && slices.Contains(g.held, line[0]) {
			bytes, _ := strconv.ParseInt(line[1], 10, 64)
			held += bytes
		}
	}
	return limit - max(held, own)
}

// fieldsOfLines splits a file, and takes one that cannot be read for empty.
func fieldsOfLines(root fs.FS, name, separator string) [][]string {
	text, _ := fs.ReadFile(root, name)
	var lines [][]string
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.Split(strings.TrimSpace(line), separator))
	}
	return lines
}
