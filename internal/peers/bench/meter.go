package main

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// usage is the work done so far, or between two readings.
type usage struct {
	elapsed, client, redis time.Duration
	inScripts              time.Duration
	allocations            int64
	commands               int64 // between readings, without the first one's INFO
	scripts                int64
	expiries               int64 // every contender's renewal sets one
}

// measure returns what this process and the site's servers used while work ran.
// The servers are read first and last, so that the process is not charged for
// asking them.
func (s site) measure(work func() error) (usage, error) {
	var before, after usage
	if err := errors.Join(before.readServers(s), before.readProcess()); err != nil {
		return usage{}, err
	}
	start := time.Now()
	err := work()
	elapsed := time.Since(start)
	err = errors.Join(err, after.readProcess(), after.readServers(s))
	return usage{
		elapsed:     elapsed,
		client:      after.client - before.client,
		redis:       after.redis - before.redis,
		inScripts:   after.inScripts - before.inScripts,
		allocations: after.allocations - before.allocations,
		commands:    after.commands - before.commands - int64(len(s.servers)),
		scripts:     after.scripts - before.scripts,
		expiries:    after.expiries - before.expiries,
	}, err
}

// watch returns what was used in the background over d.
func (s site) watch(d time.Duration) (usage, error) {
	return s.measure(func() error {
		time.Sleep(d)
		return nil
	})
}

func (u *usage) readProcess() error {
	var self syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &self); err != nil {
		return err
	}
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	u.client, u.allocations = time.Duration(self.Utime.Nano()+self.Stime.Nano()), int64(stats.Mallocs)
	return nil
}

func (u *usage) readServers(s site) error {
	for _, server := range s.servers {
		info, err := server.Info("all")
		if err != nil {
			return err
		}
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			cpu, err := time.ParseDuration(info[field] + "s")
			if err != nil {
				return fmt.Errorf("INFO %s: %w", field, err)
			}
			u.redis += cpu
		}
		for field, stats := range info {
			if command, ok := strings.CutPrefix(field, "cmdstat_"); ok {
				if err := u.count(command, stats); err != nil {
					return fmt.Errorf("INFO %s: %w", field, err)
				}
			}
		}
	}
	return nil
}

// count adds one line of INFO commandstats: "calls=3,usec=12,...".
func (u *usage) count(command, stats string) error {
	var calls, usec int64
	_, err := fmt.Sscanf(stats, "calls=%d,usec=%d", &calls, &usec)
	u.commands += calls
	switch command {
	case "eval", "evalsha":
		u.scripts += calls
		u.inScripts += time.Duration(usec) * time.Microsecond
	case "pexpire", "pexpireat":
		u.expiries += calls
	}
	return err
}

// per returns the cost of each of so many operations. Of none, only the rate
// is known.
func (u usage) per(ops int64) sample {
	if ops == 0 {
		return sample{rate: 0}
	}
	n := float64(ops)
	return sample{
		rate:        n / u.elapsed.Seconds(),
		clientCPU:   micros(u.client) / n,
		redisCPU:    micros(u.redis) / n,
		scriptTime:  micros(u.inScripts) / n,
		allocations: float64(u.allocations) / n,
		scripts:     float64(u.scripts) / n,
		commands:    float64(u.commands) / n,
	}
}

// perSecond returns the cost of what goes on in the background.
func (u usage) perSecond() sample {
	seconds := u.elapsed.Seconds()
	return sample{
		idleCommands: float64(u.commands) / seconds,
		idleClient:   100 * u.client.Seconds() / seconds,
		idleRedis:    100 * u.redis.Seconds() / seconds,
	}
}

var longestScript = metric{name: "longest script run, ms", resolution: 0.5}

// longestScript returns the longest run in the first server's slow log while
// work ran, in ms. That is by the clock, so it includes any wait for a core.
func (s site) longestScript(work func() error) (float64, error) {
	server := s.servers[0]
	_, err := server.Session(
		[]string{"CONFIG", "SET", "slowlog-log-slower-than", strconv.Itoa(int(1000 * longestScript.resolution))},
		[]string{"CONFIG", "SET", "slowlog-max-len", "10000"},
		[]string{"SLOWLOG", "RESET"},
	)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	log, err := server.Do("SLOWLOG", "GET", "10000")
	var longest int64
	for _, entry := range log.Elems {
		if strings.HasPrefix(entry.At(3).At(0).Str, "EVAL") {
			longest = max(longest, entry.At(2).Int)
		}
	}
	return float64(longest) / 1000, err
}

// liveBytes returns the size of the live heap and of the goroutines' stacks.
func liveBytes() int64 {
	runtime.GC()
	runtime.GC() // what a sync.Pool holds survives one collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}
