package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/resp"
)

const floorName = "floor"

// floor is the least that any lock must do: SET NX and DEL on one connection,
// for as many names at a time as there would be goroutines.
func floor(s site, names int) entrant {
	return entrant{name: floorName, open: func() (runner, error) {
		c, err := s.dial()
		if err != nil {
			return nil, err
		}
		r := &floorRunner{site: s, conn: c, replies: resp.NewReader(c), names: names}
		for _, name := range freshNames(names) {
			r.sets = resp.AppendCommand(r.sets, "SET", name, "holder", "NX", "PX", "30000")
			r.dels = resp.AppendCommand(r.dels, "DEL", name)
		}
		return r, nil
	}}
}

type floorRunner struct {
	site       site
	conn       net.Conn
	replies    *resp.Reader
	names      int
	sets, dels []byte
}

func (r *floorRunner) run(slice time.Duration) (sample, error) {
	var ops int64
	used, err := r.site.measure(func() error {
		for start := time.Now(); time.Since(start) < slice; ops += int64(r.names) {
			if err := r.exchange(r.sets, resp.Simple); err != nil {
				return err
			}
			if err := r.exchange(r.dels, resp.Integer); err != nil {
				return err
			}
		}
		return nil
	})
	return used.per(ops), err
}

func (r *floorRunner) exchange(commands []byte, want resp.Kind) error {
	if _, err := r.conn.Write(commands); err != nil {
		return err
	}
	for range r.names {
		reply, err := r.replies.Read()
		if err != nil {
			return err
		}
		if reply.Kind != want {
			return fmt.Errorf("unexpected reply %+v", reply)
		}
	}
	return nil
}

func (r *floorRunner) close() { r.conn.Close() }

// inProcess is the floor for one name: the load on a lock that needs no server.
// Nothing about it varies, so its slices are brief.
func (l load) inProcess(s site) entrant {
	return entrant{name: floorName, open: once(func(slice time.Duration) (sample, error) {
		turn := make(channelLock, 1)
		local := client{mutex: func(string) mutex { return turn.lock }}
		full, err := cycler{fleet{site: s, clients: []client{local}, capacity: 1}, l}.run(min(slice, 200*time.Millisecond))
		return sample{rate: full[rate]}, err
	}).open}
}

type channelLock chan struct{}

func (l channelLock) lock(context.Context) (held, error) {
	l <- struct{}{}
	return l, nil
}

func (l channelLock) Unlock() error {
	<-l
	return nil
}

// jitTime is how long a JVM runs before it is measured.
const jitTime = 6 * time.Second

// java returns Redisson with so many threads, each on a name of its own.
func (b *bench) java(s site, threads int) entrant {
	return entrant{name: "Redisson " + redisson.V4, open: func() (runner, error) {
		jvm, err := redisson.Config{Version: redisson.V4, Addr: s.addr}.Start(context.Background())
		if err != nil {
			return nil, err
		}
		r := javaRunner{s, jvm, threads}
		if !b.smoke {
			if _, err := r.run(jitTime); err != nil {
				r.close()
				return nil, err
			}
		}
		return r, nil
	}}
}

type javaRunner struct {
	site    site
	jvm     *redisson.JVM
	threads int
}

func (r javaRunner) run(slice time.Duration) (sample, error) {
	// Each slice starts its threads afresh, which must stay a small part of it.
	slice = max(slice, time.Duration(r.threads)*4*time.Millisecond)
	ctx, cancel := context.WithTimeout(context.Background(), slice+redistest.Patience)
	defer cancel()
	var ops int64
	used, err := r.site.measure(func() (err error) {
		ops, err = r.jvm.Bench(ctx, r.threads, slice)
		return err
	})
	s := used.per(ops)
	delete(s, clientCPU) // these two are this process's, not the JVM's
	delete(s, allocations)
	return s, err
}

func (r javaRunner) close() { r.jvm.Close() }
