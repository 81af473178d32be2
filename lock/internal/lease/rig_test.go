package lease

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/faketime"
	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/resp"
)

// rig is one in-memory server on fake time.
type rig struct {
	*testing.T
	mu     sync.Mutex // guards server and mishap
	server *memredis.Server
	mishap func(operation, key string) mishap
	ids    int
}

// mishap is what happens to one run of a script.
type mishap struct {
	refused    bool          // it does not run, and gets an error that a retry may outlast
	ignored    bool          // it does not run, and its connection goes silent
	replyDelay time.Duration // it runs at once, but its reply is late
}

func onFakeTime(t *testing.T, test func(*rig)) {
	t.Helper()
	faketime.Test(t, func(t *testing.T) {
		r := &rig{T: t, server: memredis.New(24 * time.Hour), mishap: func(string, string) mishap { return mishap{} }}
		t.Cleanup(func() { time.Sleep(time.Minute) }) // so that late replies end
		test(r)
	})
}

func (r *rig) onScript(f func(operation, key string) mishap) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mishap = f
}

// keeper returns a new client's Keeper, which is closed after the test.
func (r *rig) keeper(config conn.Config) *Keeper {
	r.Helper()
	config.Dialer = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go r.serve(server)
		return client, nil
	}
	c, err := config.Dial(r.Context(), "redis://server")
	if err != nil {
		r.Fatal(err)
	}
	r.ids++
	k := NewKeeper(&retry.Policy{Conn: c, Retries: 3}, fmt.Sprintf("host/%d/%016x:", r.ids, r.ids), Observer{Observe: func(Event) {}})
	r.Cleanup(c.Close)
	r.Cleanup(k.Close)
	return k
}

func (r *rig) serve(socket net.Conn) {
	type packet struct {
		data  []byte
		delay time.Duration
	}
	outbox := make(chan packet, 1000)
	defer close(outbox)
	go func() {
		for p := range outbox {
			time.Sleep(p.delay)
			_, _ = socket.Write(p.data) // the reader sees a closed socket too
		}
	}()
	var current mishap
	send := func(v resp.Value) { outbox <- packet{encode(nil, v), current.replyDelay} }
	r.mu.Lock()
	session := r.server.Open(send)
	r.mu.Unlock()
	for in := resp.NewReader(socket); ; {
		command, err := in.Read()
		if err != nil {
			return
		}
		var args []string
		for _, arg := range command.Elems {
			args = append(args, arg.Str)
		}
		r.mu.Lock()
		if !current.ignored {
			current = mishap{}
			if i := slices.IndexFunc(args, isOperation); i > 0 && args[0] == "EVALSHA" {
				current = r.mishap(args[i], args[3])
			}
		}
		if current.refused {
			send(resp.Value{Kind: resp.Failure, Str: "LOADING down"})
		} else if !current.ignored {
			session.Do(args)
		}
		r.mu.Unlock()
	}
}

func isOperation(arg string) bool {
	return slices.Contains([]string{"acquire", "fenced", "replace", "renew", "release", "check"}, arg)
}

func encode(out []byte, v resp.Value) []byte {
	switch v.Kind {
	case resp.Array:
		out = resp.AppendArray(out, len(v.Elems))
		for _, elem := range v.Elems {
			out = encode(out, elem)
		}
		return out
	case resp.Integer:
		return fmt.Appendf(out, ":%d\r\n", v.Int)
	case resp.Simple:
		return fmt.Appendf(out, "+%s\r\n", v.Str)
	case resp.Failure:
		return fmt.Appendf(out, "-%s\r\n", v.Str)
	case resp.Bulk:
		return resp.AppendBulk(out, v.Str)
	}
	return append(out, "$-1\r\n"...)
}

func mutexTerms(key string, length time.Duration) *Terms {
	return &Terms{Kind: script.Mutex, Key: key, Length: length, Details: &Details{}}
}

func fixedTerms(key string, length time.Duration) *Terms {
	terms := mutexTerms(key, length)
	terms.Fixed = true
	return terms
}

// tryOnce is a Waiter that gives up at the first miss.
type tryOnce struct{ baton *Baton }

func (w tryOnce) Next(_ context.Context, last Miss) (Turn, error) {
	return Turn{Baton: w.baton}, last.Err
}
func (tryOnce) Granted(int)         {}
func (tryOnce) Abandoned(script.ID) {}

// holder is a Hold, with when its context ended. Times count from its request.
type holder struct {
	*Hold
	asked time.Time
	ended chan time.Duration
}

func (r *rig) take(k *Keeper, terms *Terms) *holder {
	r.Helper()
	h := &holder{asked: time.Now(), ended: make(chan time.Duration, 1)}
	var err error
	if h.Hold, err = k.Acquire(r.Context(), terms, Origin{}, tryOnce{}); err != nil {
		r.Fatal(err)
	}
	context.AfterFunc(h.signal.Context(context.Background()), func() { h.ended <- time.Since(h.asked) })
	return h
}

// warmUp has the server load the scripts, so that each later request is one EVALSHA.
func (r *rig) warmUp(k *Keeper) {
	h := r.take(k, mutexTerms("warm", 30*time.Millisecond))
	pass(20 * time.Millisecond)
	b, _ := h.Finish()
	b.Release()
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
