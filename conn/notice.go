package conn

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
)

// newMark returns a script for a client to leave with a server that gives no
// identity: when it is gone, the server has restarted. There are only so many,
// since a server keeps them all.
func newMark() *Script {
	return NewScript("return 0 -- holdfast: mark " + strconv.Itoa(rand.IntN(1<<14)))
}

// exchangeNotices looks for what earlier clients have left with p, and leaves
// what this one has seen. It comes before cn's first call, so a client that
// hears of its loss and exits has already told those who dial later.
func (n *node) exchangeNotices(cn *connection, v *view, p *topology.Primary) error {
	began := time.Now()
	if sought := v.Sought(p, began); len(sought) > 0 {
		exists := command{"SCRIPT", "EXISTS"}
		for _, notice := range sought {
			exists = append(exists, NewScript(notice.Script).sha)
		}
		commands := []command{exists}
		// Redis forgets its predecessor when a first replica makes it create a backlog.
		mayHaveForgotten := p.Server.HadFollowers && !p.Server.WasPromoted()
		if mayHaveForgotten {
			commands = append(commands, command{"INFO", "commandstats"})
		}
		if !p.Identified() {
			commands = append(commands, command{"SCRIPT", "LOAD", n.client.mark.source})
		}
		replies, err := n.ask(cn, commands...)
		if err != nil {
			return err
		}
		lookup := topology.Lookup{Generation: p.Generation, At: began, Denied: replies[0].Err() != nil}
		lookup.Repointed = mayHaveForgotten && topology.ParseRepointed(replies[1].Str)
		for i, notice := range sought {
			if replies[0].At(i).Int == 1 {
				lookup.Found = append(lookup.Found, notice)
			}
		}
		if len(lookup.Found) == 0 && lookup.ShowsPromotion(&p.Server) {
			if replies, err = n.ask(cn, command{"CLIENT", "LIST", "TYPE", "replica"}); err != nil {
				return err
			}
			lookup.Followed = topology.ParseOldestClient(replies[0].Str)
		}
		v = n.client.apply(lookup)
		if p = v.At(n.addr); p == nil || p.Generation != cn.generation {
			return nil
		}
	}
	return n.leaveNotices(cn, v.Owed(p)...)
}

// leaveNotices does what it can: a refusal is no error.
func (n *node) leaveNotices(cn *connection, notices ...topology.Notice) error {
	if len(notices) == 0 {
		return nil
	}
	var loads []command
	for _, notice := range notices {
		loads = append(loads, command{"SCRIPT", "LOAD", notice.Script})
	}
	_, err := cn.exchange(time.Now().Add(n.client.config.Timeout), loads...)
	return err
}
