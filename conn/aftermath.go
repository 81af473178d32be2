package conn

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
)

// This file is what follows a beat: where its connection goes, when the next is
// due, and what the user is told. No permit depends on it.

const (
	// handoverPeriod is how often a client beats while a pause may yet be lifted.
	handoverPeriod = 250 * time.Millisecond
	// usualLease is the lease that Dial and the warnings reckon with.
	usualLease = 30 * time.Second
)

// takeForBeat returns an idle connection to n's primary, or nil.
func (n *node) takeForBeat() *connection {
	for cn := n.pools[Plain].take(); cn != nil; cn = n.pools[Plain].take() {
		if n.leadsToPrimary(cn) {
			return cn
		}
		cn.close()
	}
	return nil
}

func (b *beat) hangUp() {
	b.cn.close()
	b.node.broke(b.cn)
}

// putAway disposes of the connection of a beat that ended with err. It returns the
// error for calls that waited, and the same again if the server could not be used at all.
func (b *beat) putAway(permit term.Permit, err error) (reason, unreached error) {
	n, m, plainURL := b.node, &b.memory, b.client.Mode() == Single
	stranger := errors.Is(err, errDisowned) || errors.Is(err, errStranger)
	lone := permit.Lone && permit.IsLive(b.client.at(time.Now()))
	m.mustDial = stranger || plainURL && !lone
	switch {
	case b.cn == nil:
		reason = n.failed(err)
		return reason, reason
	case errors.Is(err, errReplica), err != nil && Code(err) == "" && !stranger && !isUnnamed(err), Code(err) == "NOAUTH":
		b.hangUp()
		reason = n.failed(err)
		return reason, reason
	}
	n.answered()
	witnesses := !permit.Lone && !b.Private && b.client.rules.Observe(term.Witness{}, permit).ReplID != ""
	if witnesses {
		m.witnessed.addr = n.addr
	}
	if witnesses && plainURL {
		m.witnessed.keep(b.cn)
	} else {
		n.pools[Plain].offer(b.cn, b.mustBeNew)
	}
	if err != nil {
		return &outageError{n.endpoint, err}, nil
	}
	return nil, nil
}

// followUp arranges the next beat, and tells others what has changed since the
// permit before.
func (b *beat) followUp(before, permit term.Permit, err error) {
	c := b.client
	switch {
	case err != nil:
		return
	case permit.State == term.None || !permit.IsLive(c.at(time.Now())):
		c.requestRefresh()
		return
	case permit.State == term.Watched && !c.rules.Allows(permit, usualLease):
		time.AfterFunc(time.Until(b.memory.firstRead.Add(c.rules.FirstUseWait)), c.requestRefresh)
	case !c.rules.Allows(permit, 0):
		time.AfterFunc(handoverPeriod, c.requestRefresh)
	}

	lifted := before.State == term.Paused && c.rules.MayPause(before, b.Now) && permit.State != term.Paused
	if lifted {
		c.pauses.cutShort()
	}
	if lifted || before.State != term.None && !c.rules.Allows(before, 0) && c.rules.Allows(permit, 0) {
		c.config.Disrupted(func(key string) bool { return c.view.Load().guardOf(key) == b.guard })
	}
	b.warn(permit)
}

func (b *beat) warn(permit term.Permit) {
	c, s := b.client, b.standing.Load()
	if strings.HasPrefix(s.policy, "allkeys") {
		c.warnOnce("the server can evict locks when its memory is full; set maxmemory-policy to noeviction",
			fmt.Errorf("maxmemory-policy is %s", s.policy))
	}
	if permit.Term.RunID == "" && c.rules.Quarantine >= 0 {
		c.warnOnce("INFO is denied or does not say which server this is, so a restart or failover can free a lock early",
			errors.New("no run_id from "+b.node.addr))
	}
	if permit.State == term.Paused && !c.rules.Allows(permit, usualLease) && b.memory.warnedOf != permit.Term && !b.mayBeHandover(s) {
		b.memory.warnedOf = permit.Term
		c.config.Warn("quarantine: no lock is granted at "+b.node.addr+" until earlier holders have stopped; the time given is for the default lease",
			&QuarantineError{Reason: pauseReason(permit), Until: c.epoch.Add(c.rules.PausedUntil(permit, usualLease))})
	}
}

func pauseReason(p term.Permit) string {
	if (term.Server{Term: p.Term}).WasPromoted() {
		return "Redis failed over or restarted, and may have lost locks"
	}
	return "Redis restarted or was replaced, and may have lost locks"
}

// heldBack returns the error for a call that p's pause holds back for that long.
func (c *Client) heldBack(p term.Permit, left time.Duration, isGrant bool) error {
	until := time.Now().Add(left)
	if isGrant {
		c.pauses.add(until)
	}
	return &QuarantineError{Reason: pauseReason(p), Until: until}
}

// pauses adds up the time for which grants have been held back.
type pauses struct {
	mu          sync.Mutex
	earlier     time.Duration
	from, until time.Time // the latest pause
}

func (p *pauses) add(until time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); now.After(p.until) {
		p.earlier, p.from = p.earlier+p.until.Sub(p.from), now
	}
	if until.After(p.until) {
		p.until = until
	}
}

func (p *pauses) cutShort() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); now.Before(p.until) {
		p.until = now
	}
}

// TimeInQuarantine returns for how long, in all, this client has had grants held back.
func (c *Client) TimeInQuarantine() time.Duration {
	p := &c.pauses
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.earlier + min(p.until.Sub(p.from), time.Since(p.from))
}

func countLive(followers []topology.Follower) (live int) {
	for _, f := range followers {
		if f.Live {
			live++
		}
	}
	return live
}
