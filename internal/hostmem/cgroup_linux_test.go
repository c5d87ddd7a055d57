package hostmem

import (
	"math"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTightestGroupOnTheWayUpCounts(t *testing.T) {
	const (
		v2        = "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		v1        = "37 36 0:33 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n40 36 0:36 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
		v1Docker  = "40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n"
		unlimited = "9223372036854771712\n"
		own       = 100
	)
	for name, c := range map[string]struct {
		mounts, membership string
		files              map[string]string
		want               int64
	}{
		"systemd": {v2, "0::/system.slice/train.service\n", map[string]string{
			"system.slice/memory.max": "max\n", "system.slice/train.service/memory.max": "1000\n",
		}, 900},
		"Slurm, with other ranks": {v2, "0::/slurm/job_7/step_0/user/task_1\n", map[string]string{
			"slurm/job_7/memory.max": "1000\n", "slurm/job_7/memory.stat": "anon 600\nfile 300\nshmem 50\n",
			"slurm/job_7/step_0/user/task_1/memory.max": "max\n", "slurm/job_8/memory.max": "10\n",
		}, 350},
		"Slurm on version 1": {v1, "4:memory:/slurm/job_7/task_0\n1:cpu:/\n0::/\n", map[string]string{
			"memory/slurm/job_7/task_0/memory.limit_in_bytes": unlimited,
			"memory/slurm/job_7/memory.limit_in_bytes":        "1000\n",
			"memory/slurm/job_7/memory.stat":                  "rss 0\ntotal_rss 200\ntotal_cache 700\n",
		}, 800},
		"a container":              {v2, "0::/\n", map[string]string{"memory.max": "1000\n"}, 900},
		"a container on version 1": {v1Docker, "4:memory:/docker/abc\n", map[string]string{"memory/memory.limit_in_bytes": "1000\n"}, 900},
		"no limit":                 {v2, "0::/user.slice\n", nil, math.MaxInt64},
	} {
		root := fstest.MapFS{"proc/self/mountinfo": {Data: []byte(c.mounts)}, "proc/self/cgroup": {Data: []byte(c.membership)}}
		for file, text := range c.files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		least := int64(math.MaxInt64)
		for _, g := range findCgroups(root) {
			least = min(least, g.room(root, own))
		}
		assert.Equal(t, c.want, least, name)
	}
}

func TestAllocationsStopAtAGroupsLimit(t *testing.T) {
	const limit, piece = 512 << 20, 1 << 20
	realSystem, realGroups := system, cgroups
	t.Cleanup(func() { system, cgroups = realSystem, realGroups })
	system = fstest.MapFS{"job/memory.max": {Data: []byte("536870912")}}
	cgroups = func() []cgroup { return []cgroup{{"job", cgroupV2}} }

	_, err := Make(limit)
	require.ErrorIs(t, err, ErrOutOfMemory)
	for range 4 {
		_, err = Make(limit / 2)
		require.NoError(t, err, "garbage does not count")
	}
	taken := 0
	for ; taken <= limit; taken += piece {
		pages, err := Map(piece)
		if err != nil {
			break
		}
		t.Cleanup(func() { Unmap(pages) })
	}
	assert.Greater(t, taken, limit*3/4)
	assert.Less(t, taken, limit, "small pieces add up")
}
