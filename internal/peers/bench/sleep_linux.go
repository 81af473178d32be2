package main

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A timer is a timerfd that Go's poller watches.
type timer struct {
	file *os.File
	fd   int
}

var idleTimers sync.Pool

// sleepExactly is time.Sleep without the up to 1 ms that it adds on Linux, where
// Go's timers wake by epoll's timeout.
func sleepExactly(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	t, ok := idleTimers.Get().(*timer)
	if !ok {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		t = &timer{os.NewFile(uintptr(fd), "timerfd"), fd}
	}
	defer idleTimers.Put(t)
	if err := unix.TimerfdSettime(t.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := t.file.Read(expirations[:])
	return err
}
