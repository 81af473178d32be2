package topology

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/resp"
)

// silenceLimit is how many seconds a follower may go without a word, and be live.
const silenceLimit = 5

// Info is a reply to INFO.
type Info string

// Field returns the value of a field, which is empty if there is none.
func (info Info) Field(name string) string {
	for rest := string(info); rest != ""; {
		var line string
		line, rest, _ = strings.Cut(rest, "\n")
		if len(line) > len(name) && line[len(name)] == ':' && line[:len(name)] == name {
			return strings.TrimSpace(line[len(name)+1:])
		}
	}
	return ""
}

// Role reads only the role and the replication ID from INFO replication.
func (info Info) Role() term.Server {
	role := info.Field("role")
	return term.Server{ReplID: info.Field("master_replid"), Replica: role == "slave" || role == "replica"}
}

// Eviction reads INFO memory. A server that gives no policy is taken to evict.
func (info Info) Eviction() (evicts bool, policy string) {
	policy = info.Field("maxmemory_policy")
	if policy == "noeviction" || policy != "" && info.Field("maxmemory") == "0" {
		return false, ""
	}
	return true, policy
}

// Loaded reads from INFO persistence whether the server has loaded keys.
func (info Info) Loaded() bool { return number(info.Field("rdb_last_load_keys_loaded")) > 0 }

// Followed reads from INFO stats whether the server has received a primary's
// writes. Redis 6 does not say, but there a restart does not look like a promotion.
func (info Info) Followed() bool {
	return info.Field("total_net_input_bytes") != "" && info.Field("total_net_repl_input_bytes") != "0"
}

// Repointed reads from INFO commandstats whether the server has run REPLICAOF.
func (info Info) Repointed() bool {
	return info.Field("cmdstat_replicaof") != "" || info.Field("cmdstat_slaveof") != ""
}

// Server is what a server says of itself. What it does not say is zero.
type Server struct {
	term.Server
	HasRunID  bool      // or else Term.RunID is its replication ID, if it has one
	Kind      string    // "standalone", "cluster" or "sentinel"
	Boot      time.Time // it had started by then, by the client's clock
	Followers []Follower
}

// Follower is anything that replicates from a server, and so answers WAIT.
type Follower struct {
	Addr string
	Live bool // it has the data and is in touch
}

// ParseServer reads the replies to INFO server and INFO replication, which had
// arrived by now.
func ParseServer(server, replication Info, now time.Time) Server {
	s := Server{Kind: cmp.Or(server.Field("redis_mode"), server.Field("server_mode"))}
	s.HasRunID = server.Field("run_id") != ""
	s.Term.RunID = cmp.Or(server.Field("run_id"), replication.Field("master_replid"))
	// Uptime steps with the seconds of the server's clock, so it can be one too many.
	s.Boot = now.Add(-time.Duration(max(0, number(server.Field("uptime_in_seconds"))-1)) * time.Second)
	return s.With(replication)
}

// With returns s as it is by a later reply to INFO replication.
func (s Server) With(replication Info) Server {
	runID := s.Term.RunID
	s.Server, s.Followers = replication.Role(), replication.Followers()
	s.Term.RunID = runID
	if id := replication.Field("master_replid2"); strings.Trim(id, "0") != "" {
		s.Term.PrevReplID, s.Term.PrevOffset = id, number(replication.Field("second_repl_offset"))
	}
	s.Backlog = replication.Field("repl_backlog_active") == "1" || len(s.Followers) > 0
	return s
}

// ReadHello adds what a reply to HELLO says.
func (s *Server) ReadHello(hello resp.Value) {
	s.Kind = hello.Field("mode").Str
	s.Replica = s.Replica || hello.Field("role").Str == "replica"
}

// Followers reads the lines of INFO replication such as
// "slave0:ip=…,port=…,state=online,offset=…,lag=0".
func (info Info) Followers() (followers []Follower) {
	for {
		line := info.Field("slave" + strconv.Itoa(len(followers)))
		if line == "" {
			return followers
		}
		f := map[string]string{}
		for pair := range strings.SplitSeq(line, ",") {
			name, value, _ := strings.Cut(pair, "=")
			f[name] = value
		}
		// One that is loading its copy is "online" too, but has confirmed nothing.
		loaded := f["offset"] != "0" || info.Field("master_repl_offset") == "0"
		live := f["state"] == "online" && loaded && number(f["lag"]) < silenceLimit
		// Kvrocks gives no state, and lists only those that are in sync.
		followers = append(followers, Follower{Addr: net.JoinHostPort(f["ip"], f["port"]), Live: live || f["state"] == ""})
	}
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

// number reads a decimal number from a server, and takes anything else for 0.
func number(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
