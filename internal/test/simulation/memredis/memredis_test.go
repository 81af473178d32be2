package memredis

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/resp"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// forms has each command on keys, with a letter for each argument to draw.
var forms = []string{
	"EXISTS k k", "TYPE k", "PTTL k", "DEL k", "PEXPIRE k t", "PERSIST k", "COPY k k", "COPY k k REPLACE",
	"GET k", "SET k n", "SET k n PX 900000", "SET k n NX", "INCR k",
	"HGET k f", "HEXISTS k f", "HLEN k", "HKEYS k", "HGETALL k", "HSET k f n f n", "HDEL k f f",
	"HMGET k f f", "HSETNX k f n", "HINCRBY k f n", "HSCAN k 0 COUNT 100", "HRANDFIELD k 3 WITHVALUES",
	"LINDEX k n", "LRANGE k n n", "RPUSH k f f", "LPOP k", "LREM k 0 f", "LREM k 1 f",
	"ZSCORE k f", "ZCOUNT k b b", "ZCARD k", "ZRANK k f", "ZRANGE k n n", "ZRANGE k n n WITHSCORES", "ZREMRANGEBYRANK k n n", "ZADD k NX n f",
	"ZADD k n f n f", "ZADD k 1798761600000 f", "ZADD k XX n f", "ZADD k XX CH n f", "ZREM k f",
}

var choices = map[string][]string{
	"k": {"x", "y", "z"},
	"f": {"a", "b", "c"},
	"n": {"-2", "-1", "0", "1", "2"},
	"b": {"-inf", "(0", "0", "(1", "1", "+inf"},
	"t": {"0", "900000"},
}

// coarse leaves out what may differ: the order of random fields, the time that
// has passed, and an error's words.
func coarse(command string, v resp.Value) resp.Value {
	switch {
	case v.Kind == resp.Failure:
		v.Str, _, _ = strings.Cut(v.Str, " ")
	case command == "PTTL":
		v.Int = min(v.Int, 1)
	case command == "HRANDFIELD":
		slices.SortFunc(v.Elems, func(a, b resp.Value) int { return strings.Compare(a.Str, b.Str) })
	}
	return v
}

func wantAlike(t *testing.T, redis *redistest.Server, fake *Server, command string, args ...string) {
	t.Helper()
	want, err := redis.Do(args...)
	if want.Kind != resp.Failure {
		harness.Must(t, err)
	}
	harness.Equal(t, fmt.Sprint(args), coarse(command, want), coarse(command, fake.Do(args...)))
}

func TestCommandsAgreeWithARealServer(t *testing.T) {
	redis, fake := redistest.Start(t), New(0)
	random, tried := rand.New(rand.NewPCG(1, 1)), map[string]bool{}
	for range 3000 {
		args := strings.Fields(forms[random.IntN(len(forms))])
		for i, arg := range args {
			if from := choices[arg]; from != nil {
				args[i] = from[random.IntN(len(from))]
			}
		}
		tried[args[0]] = true
		wantAlike(t, redis, fake, args[0], args...)
	}
	delete(tried, "COPY") // it has two keys, so it is not among keyCommands
	harness.Equal(t, "commands tried", slices.Sorted(maps.Keys(keyCommands)), slices.Sorted(maps.Keys(tried)))
}

func TestScriptsAgreeWithARealServer(t *testing.T) {
	redis, fake := redistest.Start(t), New(0)
	for _, script := range []string{
		`return {1.9, 'a', true, false, {KEYS[1], ARGV[1]}, nil, 2}`,
		`return {redis.call('GET', KEYS[1]), redis.call('SET', KEYS[1], 1798761600000123), redis.call('GET', KEYS[1])}`,
		`return {redis.pcall('HLEN', KEYS[1]).err ~= nil, redis.call('TYPE', KEYS[1]).ok}`,
		`return (pcall(redis.call, 'HLEN', KEYS[1]))`,
		`return {err = 'BUSY with something'}`,
		`return {string.format('%.0f', 2^53), string.match('3 17', ' (%d+)$')}`,
	} {
		wantAlike(t, redis, fake, "EVAL", "EVAL", script, "1", "key", "arg")
	}
}

func TestUndeclaredKeyIsMisuse(t *testing.T) {
	fake := New(0)
	var got error
	fake.OnMisuse = func(err error) { got = err }
	fake.Do("EVAL", `return redis.pcall('GET', 'other')`, "0")
	harness.WantFailure(t, got, "declare", "other")
}
