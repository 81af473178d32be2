package topology

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// A server stops counting once it has been cut off, or merely silent, for so
// long. A failover cuts connections too, but more briefly.
const (
	cutOffLimit  = 2 * time.Second
	silenceLimit = 10 * time.Second
)

// Server is what a server says of itself. What it does not say is zero.
type Server struct {
	ID      string // new at each start
	Kind    string // "standalone", "cluster" or "sentinel"
	Replica bool
	Boot    time.Time // by the client's clock; it started within the second after
	Clock   time.Time // from when notices count seconds: Boot, or without INFO the Unix epoch

	// Without INFO, these are the only signs of a restart.
	ClientID int64 // of the connection
	Unmarked bool  // it lacks the script that the client loads with each Lookup

	ReplID, PrevReplID string // the history that it has, and the one that this branched from
	Offset, PrevOffset int64  // how far each goes
	HasFollowed        bool   // it may have received a primary's data since it started
	HadFollowers       bool   // it has a backlog: it has lately had a replica, or synced as one

	Acked     int64   // the least offset that a live follower has confirmed
	Counted   bool    // Followers is known
	ListedBy  Listing // and so are their addresses, unless this is Unlisted
	Followers []Follower
	Evicts    bool
	Policy    string // by which it evicts
}

// WasPromoted reports whether s may have been a replica before it was a primary.
// One that was promoted before its first sync has followed nothing, just like a
// primary that restarted from a snapshot. Only the latter has a backlog.
func (s *Server) WasPromoted() bool { return s.PrevReplID != "" && (s.HasFollowed || !s.HadFollowers) }

// Listing is the command by which a server lists its followers.
type Listing uint8

// The commands.
const (
	Unlisted Listing = iota
	ByInfo
	ByRole
)

// Follower is anything that replicates from a server, and so answers WAIT.
type Follower struct {
	Addr string // empty if unknown
	Live bool   // it has the data and is not lagging
}

// ParseInfo reads a reply to INFO that arrived at now.
func ParseInfo(text string, now time.Time) Server {
	info := make(map[string]string, strings.Count(text, "\n"))
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	s := Server{
		ID:           info["run_id"],
		Kind:         cmp.Or(info["redis_mode"], info["server_mode"]),
		Replica:      info["role"] == "slave" || info["role"] == "replica",
		ReplID:       info["master_replid"],
		Offset:       number(info["master_repl_offset"]),
		HasFollowed:  info["total_net_repl_input_bytes"] != "0", // before Redis 7, a restart names no predecessor
		HadFollowers: info["repl_backlog_active"] == "1",
	}
	if info["role"] != "" {
		s.Counted, s.ListedBy = true, ByInfo
	}
	if id := info["master_replid2"]; strings.Trim(id, "0") != "" {
		s.PrevReplID, s.PrevOffset = id, number(info["second_repl_offset"])-1
	}
	if uptime, ok := info["uptime_in_seconds"]; ok {
		// Uptime steps with the seconds of the server's clock.
		fraction := time.Duration(number(info["server_time_usec"])%1e6) * time.Microsecond
		s.Boot = now.Add(-time.Duration(number(uptime))*time.Second - fraction)
		s.Clock = s.Boot
	}
	if policy := info["maxmemory_policy"]; policy != "noeviction" && info["maxmemory"] != "0" {
		s.Evicts, s.Policy = policy != "", policy
	}
	for i := 0; info["slave"+strconv.Itoa(i)] != ""; i++ {
		f, acked := parseFollower(info["slave"+strconv.Itoa(i)], s.Offset)
		if s.Followers = append(s.Followers, f); f.Live {
			s.Acked = min(acked, cmp.Or(s.Acked, acked))
		}
	}
	return s
}

// parseFollower reads "ip=…,port=…,state=online,offset=…,lag=0". Kvrocks gives
// no state, lists only those that are in sync, and does not mean seconds by lag.
func parseFollower(text string, offset int64) (_ Follower, acked int64) {
	f := map[string]string{}
	for pair := range strings.SplitSeq(text, ",") {
		name, value, _ := strings.Cut(pair, "=")
		f[name] = value
	}
	inTouch := number(f["lag"]) < int64(silenceLimit/time.Second)
	return Follower{
		Addr: net.JoinHostPort(f["ip"], f["port"]),
		Live: f["state"] == "" || f["state"] == "online" && inTouch && hasLoaded(number(f["offset"]), offset),
	}, number(f["offset"])
}

// hasLoaded reports whether a follower has its copy. One that is loading it is
// "online" too, but has confirmed nothing.
func hasLoaded(confirmed, offset int64) bool { return confirmed != 0 || offset == 0 }

// ReadHello adds what a reply to HELLO says.
func (s *Server) ReadHello(hello resp.Value) {
	s.Kind, s.ClientID = hello.Field("mode").Str, hello.Field("id").Int
	s.Replica = s.Replica || hello.Field("role").Str == "replica"
}

// ReadTime adds what a reply to TIME says. It also assumes the worst of the
// eviction policy, unless the user has too few rights to do anything about it.
func (s *Server) ReadTime(t resp.Value, now time.Time) {
	if t.Kind == resp.Array {
		s.Evicts = true
		s.Clock = now.Add(-time.Duration(number(t.At(0).Str))*time.Second - time.Duration(number(t.At(1).Str))*time.Microsecond)
	}
}

// ReadRole adds what a reply to ROLE says.
func (s *Server) ReadRole(role resp.Value) {
	if role.Kind == resp.Array {
		s.Counted, s.ListedBy = true, ByRole
	}
	s.Replica = s.Replica || role.At(0).Str == "slave"
	for _, f := range role.At(2).Elems { // host, port, offset
		s.Followers = append(s.Followers, Follower{
			Addr: net.JoinHostPort(f.At(0).Str, f.At(1).Str),
			Live: hasLoaded(number(f.At(2).Str), role.At(1).Int),
		})
	}
}

// ReadWait adds the followers that a reply to WAIT has counted.
func (s *Server) ReadWait(acks resp.Value) {
	s.Counted = acks.Kind == resp.Integer
	for range min(acks.Int, 1000) {
		s.Followers = append(s.Followers, Follower{Live: true})
	}
}

// ParseFollowers reads a reply to either kind of [Listing].
func ParseFollowers(reply resp.Value) []Follower {
	s := ParseInfo(reply.Str, time.Time{})
	s.ReadRole(reply)
	return s.Followers
}

// ParseOldestClient returns the greatest age in a reply to CLIENT LIST.
func ParseOldestClient(text string) (oldest time.Duration) {
	for field := range strings.FieldsSeq(text) {
		if seconds, ok := strings.CutPrefix(field, "age="); ok {
			oldest = max(oldest, time.Duration(number(seconds))*time.Second)
		}
	}
	return oldest
}

// ParseRepointed reports whether a reply to INFO commandstats counts a REPLICAOF.
func ParseRepointed(text string) bool {
	return strings.Contains(text, "cmdstat_replicaof:") || strings.Contains(text, "cmdstat_slaveof:")
}

// gone reports whether a server has been out of touch for too long to count.
func gone(silenceMillis int64, cutOff bool) bool {
	return silenceMillis >= silenceLimit.Milliseconds() || cutOff && silenceMillis >= cutOffLimit.Milliseconds()
}

// number reads a decimal number from a server, and takes anything else for 0.
func number(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
