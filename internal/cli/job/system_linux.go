package job

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// adoptOrphans makes this process the parent of its descendants' orphans, so
// that it can find and reap them.
func adoptOrphans() {
	const setChildSubreaper = 36
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0)
}

// dieWithParent has the kernel kill the command if this process dies.
func dieWithParent(command *syscall.SysProcAttr) { command.Pdeathsig = syscall.SIGKILL }

// process is the start of /proc/PID/stat.
type process struct {
	name                               string
	parent, group, session, foreground int
	ended                              bool // it only waits to be reaped
}

func readProcess(pid string) (process, error) {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	if err != nil {
		return process{}, err
	}
	var (
		p     process
		state string
		tty   int
	)
	nameEnd := bytes.LastIndexByte(stat, ')') + 1
	_, name, _ := strings.Cut(string(stat[:nameEnd]), "(")
	p.name = strings.TrimSuffix(name, ")")
	_, err = fmt.Sscan(string(stat[nameEnd:]), &state, &p.parent, &p.group, &p.session, &tty, &p.foreground)
	// A process whose first thread has ended is shown as Z too.
	const threads = 17
	fields := strings.Fields(string(stat[nameEnd:]))
	p.ended = state == "Z" && len(fields) > threads && fields[threads] == "1"
	return p, err
}

// readSelf fails without /proc, and with that of another PID namespace, whose
// numbers would name other processes here.
func readSelf() (process, bool) {
	pid, _ := os.Readlink("/proc/self")
	if pid != strconv.Itoa(os.Getpid()) {
		return process{}, false
	}
	self, err := readProcess(pid)
	return self, err == nil
}

func foregroundGroup() int {
	self, _ := readSelf()
	return self.foreground
}

// family returns this process's descendants, and every process of its session. A
// descendant in another session is a daemon, and no longer part of the command.
func family() (descendants []int, session map[int]process) {
	self, ok := readSelf()
	if !ok {
		return nil, nil
	}
	entries, _ := os.ReadDir("/proc")
	children := map[int][]int{}
	session = map[int]process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if p, err := readProcess(entry.Name()); err == nil && p.session == self.session {
			session[pid] = p
			children[p.parent] = append(children[p.parent], pid)
		}
	}
	descendants = children[os.Getpid()]
	for i := 0; i < len(descendants); i++ {
		descendants = append(descendants, children[descendants[i]]...)
	}
	return descendants, session
}

// onlyZombies reports whether all that is left of group has ended, and waits for a
// parent in another session, which may never reap it.
func onlyZombies(group int) (found bool) {
	_, processes := family()
	for _, p := range processes {
		if p.group != group {
			continue
		}
		if _, near := processes[p.parent]; near || !p.ended {
			return false
		}
		found = true
	}
	return found
}

func descendants() (list []Process) {
	pids, processes := family()
	for _, pid := range pids {
		list = append(list, Process{pid, processes[pid].name})
	}
	return list
}

// strayGroups returns the groups, other than main, that this process's
// descendants have made, as timeout and interactive shells do.
func strayGroups(main int) (groups []int) {
	pids, processes := family()
	for _, pid := range pids {
		// A group led from outside the command is somebody else's to end.
		group := processes[pid].group
		if _, led := processes[group]; group != main && (group == pid || !led) && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}
