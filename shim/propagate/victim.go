package propagate

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/oomshim/oomshim/limits"
	"github.com/oomshim/oomshim/limits/cgroup"
	"github.com/oomshim/oomshim/limits/kernfs"
	"github.com/oomshim/oomshim/shim/policy"
	"github.com/oomshim/oomshim/shim/sched"
)

// VictimCommand is the hidden command that calls RunVictim.
const VictimCommand = "oom-victim"

const (
	// victimName is the process name in the kernel's report of the kill.
	victimName = "oomshim-victim"
	// chunkBytes is how much the victim allocates between two checks for a new process.
	chunkBytes = 4 * limits.MiB
)

// RunVictim allocates memory as the JSON of a Plan says, until the kernel kills it. It always
// returns an error: a new process has appeared in the cgroup, or the limit was not reached.
func RunVictim(encodedPlan string) error {
	var p Plan
	score, err := sched.GetCallerOOMScoreAdj()
	if err != nil || score != victimOOMScoreAdj || json.Unmarshal([]byte(encodedPlan), &p) != nil {
		return errors.New("this command is only for oomshim's own use")
	}
	_ = kernfs.Write("/proc/self/comm", victimName) // it is only for people who read the log
	memory, err := unix.Mmap(-1, 0, int(p.MaxBytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("map %s: %w", p.MaxBytes, err)
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages are only slower
	knownPIDs := slices.Concat(p.PIDs, []int{os.Getpid()})
	for chunk := range slices.Chunk(memory, int(chunkBytes)) {
		pids, err := cgroup.ListEveryPID(p.Dir)
		if err != nil {
			return err
		}
		if policy.HasNewProcess(knownPIDs, pids) {
			return errors.New("another process has appeared in the cgroup")
		}
		for page := range slices.Chunk(chunk, os.Getpagesize()) {
			page[0] = 1
		}
	}
	return fmt.Errorf("allocated %s without reaching the limit", p.MaxBytes)
}
