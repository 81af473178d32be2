package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock"
)

// guarantee is the name of a promise that depends on the deployment.
type guarantee string

const (
	exclusion      guarantee = "exclusion"
	afterRestart   guarantee = "restart"
	afterFailover  guarantee = "failover"
	underEviction  guarantee = "eviction"
	continuity     guarantee = "continuity"
	promptNotice   guarantee = "notice"
	promptHandOver guarantee = "wakeup"
	everyKind      guarantee = "kinds"
)

var promises = []struct {
	guarantee
	text string
}{
	{exclusion, "A lock has one holder at a time, and passes on when it unlocks or dies"},
	{afterRestart, "No second holder after a restart that any client sees"},
	{afterFailover, "No second holder after a failover"},
	{underEviction, "No second holder when memory is full"},
	{continuity, "A hold outlasts a failover"},
	{promptNotice, "A holder is told at once if its key is deleted"},
	{promptHandOver, "A waiter is woken at once by an unlock"},
	{everyKind, "Fencing tokens, notes, and fair, shared and counted locks work"},
}

// grade is how a check came out, from best to worst.
type grade uint8

const (
	moot     grade = iota // the deployment gives the guarantee no occasion
	proven                // it holds
	caveat                // it holds, and there is something to know
	unjudged              // it turns on what no client can see
	doubtful              // the server does not say, and clients need to know
	weakened              // it does not hold, though locks work
	failed                // locks do not work
)

func (g grade) verdict() string {
	return [...]string{"ok", "ok", "note", "note", "warn", "warn", "fail"}[g]
}

func (g grade) status() string {
	return [...]string{"n/a", "holds", "holds", "unknown", "unknown", "broken", "broken"}[g]
}

// finding is the outcome of one check.
type finding struct {
	grade     grade
	guarantee guarantee // empty if it bears on none directly
	server    string
	check     string
	saw, fix  string
}

// failure is the finding that err keeps locks from working.
func failure(check string, err error) finding {
	return finding{grade: failed, guarantee: exclusion, check: check, saw: message(err), fix: fixFor(err)}
}

func message(err error) string { return strings.TrimPrefix(err.Error(), "holdfast: ") }

// misbehaviour is a server's answer that Redis would not give.
type misbehaviour string

func (m misbehaviour) Error() string { return string(m) }

func fixFor(err error) string {
	switch code := conn.Code(err); {
	case errors.As(err, new(misbehaviour)):
		return "keep locks on one Redis or Valkey deployment, by an address that always leads to its primary"
	case code == "NOAUTH" || code == "WRONGPASS" || strings.Contains(err.Error(), "login refused"):
		return "give the right user and password, in the URL or with --user and --password-file"
	case code == "NOPERM" || strings.Contains(err.Error(), "user executing the script") || strings.Contains(err.Error(), "ACL failure"):
		return "grant the missing rights; if this user is limited to certain keys, give their start as --prefix"
	case code == "OOM":
		return "free some memory, or raise maxmemory"
	case code == "MISCONF":
		return "let the server save again; its log says why it cannot"
	case code == "READONLY":
		return "point the URL at the primary, or at the sentinels"
	case code == "NOREPLICAS" || errors.Is(err, lock.ErrUnconfirmed):
		return "repair or remove the replica that is behind; INFO replication shows it"
	case strings.Contains(err.Error(), "x509: "):
		return "give the server's authority as --cacert, and a name in its certificate as --sni; if it has none, add ?ssl_check_hostname=false to the URL"
	case code != "":
		return "see the server's log, and whether it or a proxy lacks a command"
	}
	return "check the URL, its scheme (rediss:// for TLS), the TLS flags, the network and the server's log"
}

// report is what doctor prints, in the form that --json gives it.
type report struct {
	Verdict    string          `json:"verdict"` // ok, warn or fail
	Checks     []checkView     `json:"checks"`
	Guarantees []guaranteeView `json:"guarantees"`
}

type checkView struct {
	Server  string `json:"server,omitempty"`
	Check   string `json:"check"`
	Verdict string `json:"verdict"`
	Saw     string `json:"saw"`
	Fix     string `json:"fix,omitempty"`
}

type guaranteeView struct {
	Name    guarantee `json:"name"`
	Promise string    `json:"promise"`
	Status  string    `json:"status"`
	Cause   string    `json:"cause,omitempty"`
	Fix     string    `json:"fix,omitempty"`
}

// newReport gives each guarantee the worst of its findings.
func newReport(findings []finding) report {
	r := report{Verdict: proven.verdict()}
	overall, worst := caveat, map[guarantee]finding{}
	for _, f := range findings {
		r.Checks = append(r.Checks, checkView{f.server, f.check, f.grade.verdict(), f.saw, f.fix})
		if old, ok := worst[f.guarantee]; !ok || f.grade > old.grade {
			worst[f.guarantee] = f
		}
		if f.grade >= doubtful && f.grade > overall {
			overall, r.Verdict = f.grade, f.grade.verdict()
		}
	}
	for _, p := range promises {
		// Where locks do not work, nothing more is promised of them.
		f, tried := worst[p.guarantee]
		if !tried || overall == failed && f.grade < unjudged {
			f = finding{grade: unjudged, saw: "it was not shown, as locks do not work"}
		}
		view := guaranteeView{Name: p.guarantee, Promise: p.text, Status: f.grade.status()}
		if f.grade >= unjudged {
			view.Cause, view.Fix = f.saw, f.fix
		}
		r.Guarantees = append(r.Guarantees, view)
	}
	return r
}

func (r report) String() string {
	var b strings.Builder
	stress := strings.NewReplacer("fail", "FAIL", "broken", "BROKEN").Replace
	for i, c := range r.Checks {
		if i > 0 && c.Server != r.Checks[i-1].Server {
			b.WriteString("\n")
		}
		fmt.Fprintf(&b, "%-4s  %-11s  %s\n", stress(c.Verdict), c.Check, printable(c.Saw))
		if c.Fix != "" {
			fmt.Fprintf(&b, "%17s  fix: %s\n", "", printable(c.Fix))
		}
	}
	b.WriteString("\n")
	for _, g := range r.Guarantees {
		fmt.Fprintf(&b, "%-7s  %s\n", stress(g.Status), g.Promise)
		if g.Fix != "" {
			fmt.Fprintf(&b, "%7s  fix: %s\n", "", printable(g.Fix))
		}
	}
	return b.String()
}
