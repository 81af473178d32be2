package memredis

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/resp"
)

// Watched is what one sentinel believes. The test holds the elections.
type Watched struct {
	Name      string
	Epoch     int
	Primary   *Server
	Members   []*Server // the primary and its replicas
	Sentinels []*Server // this one too
}

// sentinelCommands are those that a sentinel has, but for subscriptions.
var sentinelCommands = []string{"SENTINEL", "PING", "HELLO", "INFO", "ROLE", "CLIENT", "PUBLISH"}

// Switch has a sentinel adopt a configuration, unless it has a later one.
func (s *Server) Switch(primary *Server, epoch int) {
	if w := s.Watched; epoch > w.Epoch {
		news := strings.Join([]string{w.Name, w.Primary.Host, Port, primary.Host, Port}, " ")
		w.Primary, w.Epoch = primary, epoch
		s.Do("PUBLISH", "+switch-master", news)
	}
}

func (s *Server) executeSentinel(args []string) resp.Value {
	w := s.Watched
	if w == nil {
		return failure("ERR unknown command 'SENTINEL'")
	}
	describe := func(instance *Server, flags string, more ...string) resp.Value {
		return bulks(append([]string{"ip", instance.Host, "port", Port, "runid", instance.runID, "flags", flags, "last-ok-ping-reply", "0"}, more...))
	}
	list := func(instances []*Server, except *Server, flags string, more ...string) resp.Value {
		reply := array()
		for _, instance := range instances {
			if instance != except {
				reply.Elems = append(reply.Elems, describe(instance, flags, more...))
			}
		}
		return reply
	}
	switch strings.ToUpper(args[0]) {
	case "MYID":
		return bulk(s.runID)
	case "GET-MASTER-ADDR-BY-NAME":
		return bulks([]string{w.Primary.Host, Port})
	case "MASTER":
		return describe(w.Primary, "master", "name", w.Name, "config-epoch", fmt.Sprint(w.Epoch), "num-slaves", fmt.Sprint(len(w.Members)-1),
			"num-other-sentinels", fmt.Sprint(len(w.Sentinels)-1), "quorum", fmt.Sprint(len(w.Sentinels)/2+1))
	case "REPLICAS", "SLAVES":
		return list(w.Members, w.Primary, "slave", "master-link-status", "ok", "slave-priority", "100")
	case "SENTINELS":
		return list(w.Sentinels, s, "sentinel")
	}
	return s.misuse("ERR unknown form of SENTINEL: %q", args)
}
