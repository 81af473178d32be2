package memredis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

const version = "7.0.15"

func (s *Server) mode() string {
	if s.Watched != nil {
		return "sentinel"
	}
	return "standalone"
}

// roleOr returns the server's role, given a command's word for a replica.
func (s *Server) roleOr(replica string) string {
	if s.IsReplica() {
		return replica
	}
	return "master"
}

// info returns the named sections of INFO, or the default ones.
func (s *Server) info(names []string) string {
	var text strings.Builder
	section := func(title string, lines func() string) {
		named := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, title) })
		if named || len(names) == 0 && title != "Commandstats" {
			fmt.Fprintf(&text, "# %s\r\n%s\r\n", title, lines())
		}
	}
	section("Server", func() string {
		return fmt.Sprintf("redis_version:%s\r\nredis_mode:%s\r\nrun_id:%s\r\nserver_time_usec:%d\r\nuptime_in_seconds:%d\r\n",
			version, s.mode(), s.runID, time.Now().UnixMicro(), time.Now().Unix()-s.started.Unix())
	})
	if s.Watched != nil {
		return text.String()
	}
	section("Memory", func() string {
		if s.Evicts {
			return "maxmemory:104857600\r\nmaxmemory_policy:volatile-lru\r\n"
		}
		return "maxmemory:0\r\nmaxmemory_policy:noeviction\r\n"
	})
	section("Persistence", func() string { return fmt.Sprintf("loading:0\r\nrdb_last_load_keys_loaded:%d\r\n", s.loaded) })
	section("Stats", func() string {
		return fmt.Sprintf("total_net_input_bytes:1\r\ntotal_net_repl_input_bytes:%d\r\nevicted_keys:%d\r\n", s.received, s.evicted)
	})
	section("Replication", s.replicationInfo)
	section("Commandstats", func() string {
		if s.repointed == 0 {
			return ""
		}
		return fmt.Sprintf("cmdstat_replicaof:calls=%d,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=0\r\n", s.repointed)
	})
	section("Cluster", func() string { return "cluster_enabled:0\r\n" })
	return text.String()
}

func (s *Server) replicationInfo() string {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\r\n", args...) }
	line("role:%s", s.roleOr("slave"))
	if s.IsReplica() {
		status := "down"
		if s.IsLinked() {
			status = "up"
		}
		line("master_host:%s\r\nmaster_port:%s\r\nmaster_link_status:%s", s.primary.Host, Port, status)
	}
	line("connected_slaves:%d", len(s.followers))
	for i, f := range s.followers {
		line("slave%d:ip=%s,port=%s,state=online,offset=%d,lag=%d", i, f.replica.Host, Port, f.confirmed, time.Since(f.heard)/time.Second)
	}
	line("master_replid:%s", s.replID)
	line("master_replid2:%s", cmp.Or(s.replID2, strings.Repeat("0", 40)))
	line("master_repl_offset:%d", s.offset)
	line("second_repl_offset:%d", s.secondOffset)
	line("repl_backlog_active:%d", boolean(s.backlog != nil).Int)
	return text.String()
}

// role is ROLE.
func (s *Server) role() resp.Value {
	switch {
	case s.Watched != nil:
		return array(bulk("sentinel"), array(bulk(s.Watched.Name)))
	case s.IsLinked():
		return array(bulk("slave"), bulk(s.primary.Host), integer(number(Port)), bulk("connected"), integer(s.offset))
	case s.IsReplica():
		return array(bulk("slave"), bulk(s.primary.Host), integer(number(Port)), bulk("connect"), integer(-1))
	}
	followers := array()
	for _, f := range s.followers {
		followers.Elems = append(followers.Elems, bulks([]string{f.replica.Host, Port, fmt.Sprint(f.confirmed)}))
	}
	return array(bulk("master"), integer(s.offset), followers)
}

// listFollowers is CLIENT LIST, for replicas only.
func (s *Server) listFollowers(args []string) resp.Value {
	if form := strings.ToUpper(strings.Join(args, " ")); form != "TYPE REPLICA" && form != "TYPE SLAVE" {
		return s.misuse("ERR unknown form of CLIENT LIST: %q", args)
	}
	var text strings.Builder
	for _, f := range s.followers {
		fmt.Fprintf(&text, "id=0 addr=%s:%s age=%d flags=S\n", f.replica.Host, Port, time.Since(f.since)/time.Second)
	}
	return bulk(text.String())
}
