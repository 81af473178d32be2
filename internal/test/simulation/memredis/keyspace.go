package memredis

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// keyspace is the data of a server.
type keyspace map[string]*entry

// Snapshot is what a server saves to disk.
type Snapshot struct {
	data   keyspace
	replID string // "" unless the server had a backlog
	offset int64
}

// entry is one key. Its kind says which of the values it has.
type entry struct {
	kind    string // as TYPE gives it
	expires int64  // in epoch milliseconds; 0 for never
	text    string
	hash    map[string]string
	fields  []string // of hash, oldest first, which is their order in a small Hash
	list    []string
	scores  map[string]float64
}

func (e *entry) empty() bool {
	return e.kind != "string" && len(e.hash)+len(e.list)+len(e.scores) == 0
}

// expired is false, as in Redis, until the end of the key's last millisecond.
func (e *entry) expired() bool { return e.expires != 0 && time.Now().UnixMilli() > e.expires }

func (e *entry) clone() *entry {
	return &entry{e.kind, e.expires, e.text, maps.Clone(e.hash), slices.Clone(e.fields), slices.Clone(e.list), maps.Clone(e.scores)}
}

func (data keyspace) clone() keyspace {
	copied := keyspace{}
	for key, e := range data {
		copied[key] = e.clone()
	}
	return copied
}

// Snapshot returns a copy of the data.
func (s *Server) Snapshot() *Snapshot {
	saved := &Snapshot{data: s.data.clone()}
	if s.backlog != nil {
		saved.replID, saved.offset = s.replID, s.offset
	}
	return saved
}

// Keys returns every key, in order.
func (s *Server) Keys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.data)), func(key string) bool { return s.find(key) == nil })
}

// Evict drops a key as volatile-lru might, and reports whether it could.
func (s *Server) Evict(key string) bool {
	if e := s.find(key); e == nil || e.expires == 0 || s.IsReplica() {
		return false
	}
	s.evicted++
	s.remove(key)
	return true
}

// ExpireTracked stands for Redis's background expiry, which shows only in what
// trackers are told. Other keys expire when they are next looked at.
func (s *Server) ExpireTracked() {
	for key := range s.tracked {
		s.find(key)
	}
}

// find returns a key's entry, or nil.
func (s *Server) find(key string) *entry {
	e := s.data[key]
	if e != nil && e.expired() {
		s.remove(key)
		return nil
	}
	return e
}

func (s *Server) remove(key string) {
	delete(s.data, key)
	s.invalidate(key)
	s.propagate(key)
}

// invalidate tells those who track a key that it has changed, once.
func (s *Server) invalidate(key string) {
	for _, reader := range s.tracked[key] {
		if to := s.sessions[reader.redirect]; to != nil && len(to.channels) > 0 {
			to.send(array(bulk("message"), bulk("__redis__:invalidate"), array(bulk(key))))
		}
	}
	delete(s.tracked, key)
}

// keyCommand is a command whose first argument is a key.
type keyCommand struct {
	kind  string // that the key must have, if it exists; "" for any
	arity int    // the least number of arguments after the key
	// A command has one of these. e is empty and not stored if the key is absent.
	read  func(e *entry, args []string) resp.Value
	write func(e *entry, args []string) (reply resp.Value, changed bool)
	sums  bool // every argument is a key, and the replies are added up
}

func (s *Server) executeOnKey(c *Session, command keyCommand, args []string) (reply resp.Value) {
	if len(args) < 2+command.arity {
		return s.misuse("ERR wrong number of arguments for '%s' command", args[0])
	}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case refusal:
			reply = s.misuse("%s, in %q", p, args)
		default:
			panic(p)
		}
	}()
	if command.write != nil && s.IsReplica() {
		return errReadOnly
	}
	if !command.sums {
		return s.apply(c, command, args[1], args[2:])
	}
	reply = integer(0)
	for _, key := range args[1:] {
		reply.Int += s.apply(c, command, key, nil).Int
	}
	return reply
}

func (s *Server) apply(c *Session, command keyCommand, key string, args []string) resp.Value {
	operation := ""
	if s.running != nil {
		if operation = s.running.operation; !s.running.keys[key] {
			return s.misuse("ERR the script %q did not declare the key %q", operation, key)
		}
	}
	e := s.find(key)
	if e == nil {
		e = new(entry)
	} else if command.kind != "" && command.kind != e.kind {
		return failure("WRONGTYPE Operation against a key holding the wrong kind of value")
	}
	if command.read != nil {
		if c.redirect != 0 && !slices.Contains(s.tracked[key], c) {
			s.tracked[key] = append(s.tracked[key], c)
		}
		return command.read(e, args)
	}
	reply, changed := command.write(e, args)
	if !changed {
		return reply
	}
	e.kind = cmp.Or(e.kind, command.kind)
	if s.data[key] = e; e.empty() {
		delete(s.data, key)
	}
	s.invalidate(key)
	s.propagate(key)
	c.written = s.offset
	s.OnWrite(key, operation)
	return reply
}

// copyKey is COPY, which keeps the key's expiry.
func (s *Server) copyKey(c *Session, from, to string, replace bool) resp.Value {
	if s.IsReplica() {
		return errReadOnly
	}
	if from == to {
		return failure("ERR source and destination objects are the same")
	}
	var source *entry
	found := s.apply(c, keyCommand{read: func(e *entry, _ []string) resp.Value {
		source = e
		return boolean(!e.empty())
	}}, from, nil)
	if found.Int == 0 {
		return found
	}
	return s.apply(c, keyCommand{write: func(e *entry, _ []string) (resp.Value, bool) {
		if !e.empty() && !replace {
			return integer(0), false
		}
		*e = *source.clone()
		return integer(1), true
	}}, to, nil)
}
