package memredis

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

var keyCommands = map[string]keyCommand{
	"EXISTS":  {sums: true, read: func(e *entry, _ []string) resp.Value { return boolean(!e.empty()) }},
	"TYPE":    {read: func(e *entry, _ []string) resp.Value { return simple(cmp.Or(e.kind, "none")) }},
	"PTTL":    {read: pttl},
	"DEL":     {sums: true, write: del},
	"PEXPIRE": {arity: 1, write: pexpire},
	"PERSIST": {write: persist},

	"GET":  {kind: "string", read: get},
	"SET":  {arity: 1, write: set},
	"INCR": {kind: "string", write: incr},

	"HGET":       {kind: "hash", arity: 1, read: hget},
	"HEXISTS":    {kind: "hash", arity: 1, read: func(e *entry, args []string) resp.Value { return boolean(hget(e, args).Kind != resp.Null) }},
	"HLEN":       {kind: "hash", read: func(e *entry, _ []string) resp.Value { return integer(len(e.hash)) }},
	"HKEYS":      {kind: "hash", read: func(e *entry, _ []string) resp.Value { return bulks(e.fields) }},
	"HGETALL":    {kind: "hash", read: hgetall},
	"HSCAN":      {kind: "hash", arity: 1, read: func(e *entry, _ []string) resp.Value { return array(bulk("0"), hgetall(e, nil)) }},
	"HRANDFIELD": {kind: "hash", arity: 2, read: hrandfield},
	"HSET":       {kind: "hash", arity: 2, write: hset},
	"HMGET":      {kind: "hash", arity: 1, read: hmget},
	"HSETNX":     {kind: "hash", arity: 2, write: hsetnx},
	"HINCRBY":    {kind: "hash", arity: 2, write: hincrby},
	"HDEL":       {kind: "hash", arity: 1, write: hdel},

	"LINDEX": {kind: "list", arity: 1, read: func(e *entry, args []string) resp.Value { return bulks(span(e.list, args[0], args[0])).At(0) }},
	"LRANGE": {kind: "list", arity: 2, read: func(e *entry, args []string) resp.Value { return bulks(span(e.list, args[0], args[1])) }},
	"RPUSH":  {kind: "list", arity: 1, write: rpush},
	"LPOP":   {kind: "list", write: lpop},
	"LREM":   {kind: "list", arity: 2, write: lrem},

	"ZSCORE":          {kind: "zset", arity: 1, read: zscore},
	"ZCOUNT":          {kind: "zset", arity: 2, read: zcount},
	"ZCARD":           {kind: "zset", read: func(e *entry, _ []string) resp.Value { return integer(len(e.scores)) }},
	"ZRANK":           {kind: "zset", arity: 1, read: zrank},
	"ZRANGE":          {kind: "zset", arity: 2, read: zrange},
	"ZREMRANGEBYRANK": {kind: "zset", arity: 2, write: zremrangebyrank},
	"ZADD":            {kind: "zset", arity: 2, write: zadd},
	"ZREM":            {kind: "zset", arity: 1, write: func(e *entry, args []string) (resp.Value, bool) { return deleteFrom(e.scores, args) }},
}

const errSyntax = refusal("ERR syntax error")

func pttl(e *entry, _ []string) resp.Value {
	switch {
	case e.empty():
		return integer(-2)
	case e.expires == 0:
		return integer(-1)
	}
	return integer(e.expires - time.Now().UnixMilli())
}

func del(e *entry, _ []string) (resp.Value, bool) {
	existed := !e.empty()
	*e = entry{}
	return boolean(existed), existed
}

func pexpire(e *entry, args []string) (resp.Value, bool) {
	if len(args) > 1 {
		panic(errSyntax) // Redis 6.2 has no options
	}
	ms := number(args[0])
	if e.empty() || ms <= 0 {
		return del(e, nil)
	}
	e.expires = time.Now().UnixMilli() + ms
	return integer(1), true
}

func persist(e *entry, _ []string) (resp.Value, bool) {
	had := e.expires != 0
	e.expires = 0
	return boolean(had), had
}

func get(e *entry, _ []string) resp.Value {
	if e.empty() {
		return null
	}
	return bulk(e.text)
}

func set(e *entry, args []string) (resp.Value, bool) {
	next := entry{kind: "string", text: args[0]}
	for i := 1; i < len(args); i++ {
		switch strings.ToUpper(args[i]) {
		case "PX":
			i++
			if number(args[i]) <= 0 {
				panic(refusal("ERR invalid expire time in 'set' command"))
			}
			next.expires = time.Now().UnixMilli() + number(args[i])
		case "NX":
			if !e.empty() {
				return null, false
			}
		default:
			panic(errSyntax)
		}
	}
	*e = next
	return ok, true
}

func incr(e *entry, _ []string) (resp.Value, bool) {
	n := number(cmp.Or(e.text, "0")) + 1
	e.text = strconv.FormatInt(n, 10)
	return integer(n), true
}

func hget(e *entry, args []string) resp.Value {
	if value, found := e.hash[args[0]]; found {
		return bulk(value)
	}
	return null
}

func hgetall(e *entry, _ []string) resp.Value {
	pairs := array()
	for _, field := range e.fields {
		pairs.Elems = append(pairs.Elems, bulk(field), bulk(e.hash[field]))
	}
	return pairs
}

// hrandfield has only the form with a positive count and WITHVALUES.
func hrandfield(e *entry, args []string) resp.Value {
	pairs := array()
	for field, value := range e.hash { // in no fixed order
		if int64(len(pairs.Elems)) < 2*number(args[0]) {
			pairs.Elems = append(pairs.Elems, bulk(field), bulk(value))
		}
	}
	return pairs
}

func hset(e *entry, args []string) (resp.Value, bool) {
	if e.hash == nil {
		e.hash = map[string]string{}
	}
	before := len(e.hash)
	for pair := range slices.Chunk(args, 2) {
		if _, found := e.hash[pair[0]]; !found {
			e.fields = append(e.fields, pair[0])
		}
		e.hash[pair[0]] = pair[1]
	}
	return integer(len(e.hash) - before), true
}

func hmget(e *entry, args []string) resp.Value {
	values := array()
	for i := range args {
		values.Elems = append(values.Elems, hget(e, args[i:]))
	}
	return values
}

func hsetnx(e *entry, args []string) (resp.Value, bool) {
	if _, found := e.hash[args[0]]; found {
		return integer(0), false
	}
	return hset(e, args)
}

func hincrby(e *entry, args []string) (resp.Value, bool) {
	n := number(cmp.Or(e.hash[args[0]], "0")) + number(args[1])
	hset(e, []string{args[0], strconv.FormatInt(n, 10)})
	return integer(n), true
}

func hdel(e *entry, args []string) (resp.Value, bool) {
	e.fields = slices.DeleteFunc(e.fields, func(field string) bool { return slices.Contains(args, field) })
	return deleteFrom(e.hash, args)
}

func deleteFrom[V any](m map[string]V, names []string) (resp.Value, bool) {
	before := len(m)
	for _, name := range names {
		delete(m, name)
	}
	return integer(before - len(m)), before != len(m)
}

// span returns the elements from first to last. Negative ones count from the end.
func span(list []string, first, last string) []string {
	index := func(text string) int {
		i := int(number(text))
		if i < 0 {
			return i + len(list)
		}
		return i
	}
	from, to := max(index(first), 0), min(index(last)+1, len(list))
	if from >= to {
		return nil
	}
	return list[from:to]
}

func rpush(e *entry, args []string) (resp.Value, bool) {
	e.list = append(e.list, args...)
	return integer(len(e.list)), true
}

func lpop(e *entry, _ []string) (resp.Value, bool) {
	if e.empty() {
		return null, false
	}
	first := e.list[0]
	e.list = e.list[1:]
	return bulk(first), true
}

func lrem(e *entry, args []string) (resp.Value, bool) {
	limit, removed := number(args[0]), int64(0)
	if limit < 0 {
		panic(errSyntax)
	}
	e.list = slices.DeleteFunc(e.list, func(elem string) bool {
		if elem != args[1] || limit > 0 && removed == limit {
			return false
		}
		removed++
		return true
	})
	return integer(removed), removed > 0
}

func zscore(e *entry, args []string) resp.Value {
	if f, found := e.scores[args[0]]; found {
		return bulk(formatFloat(f))
	}
	return null
}

func zadd(e *entry, args []string) (resp.Value, bool) {
	option, countsChanges := "", len(args) > 1 && strings.EqualFold(args[1], "CH")
	if countsChanges {
		args = slices.Delete(slices.Clone(args), 1, 2)
	}
	if len(args)%2 == 1 {
		option, args = strings.ToUpper(args[0]), args[1:]
	}
	if option != "" && option != "XX" && option != "NX" {
		panic(errSyntax)
	}
	if e.scores == nil {
		e.scores = map[string]float64{}
	}
	before, changed := len(e.scores), 0
	for pair := range slices.Chunk(args, 2) {
		next := score(pair[0])
		old, found := e.scores[pair[1]]
		if found && (next == old || option == "NX") || !found && option == "XX" {
			continue
		}
		e.scores[pair[1]], changed = next, changed+1
	}
	if countsChanges {
		return integer(changed), changed > 0
	}
	return integer(len(e.scores) - before), changed > 0
}

func zcount(e *entry, args []string) resp.Value {
	bound := func(text string, inward float64) float64 {
		if open, found := strings.CutPrefix(text, "("); found {
			return math.Nextafter(score(open), inward)
		}
		return score(text)
	}
	low, high, count := bound(args[0], math.Inf(1)), bound(args[1], math.Inf(-1)), 0
	for _, f := range e.scores {
		if low <= f && f <= high {
			count++
		}
	}
	return integer(count)
}

// ranked returns the members of a Sorted Set by score, and then by name.
func ranked(e *entry) []string {
	return slices.SortedFunc(maps.Keys(e.scores), func(a, b string) int {
		return cmp.Or(cmp.Compare(e.scores[a], e.scores[b]), strings.Compare(a, b))
	})
}

func zrank(e *entry, args []string) resp.Value {
	if rank := slices.Index(ranked(e), args[0]); rank >= 0 {
		return integer(rank)
	}
	return null
}

// zrange has only the form that takes ranks.
func zrange(e *entry, args []string) resp.Value {
	withScores := len(args) == 3 && strings.EqualFold(args[2], "WITHSCORES")
	if len(args) > 2 && !withScores {
		panic(errSyntax)
	}
	reply := array()
	for _, member := range span(ranked(e), args[0], args[1]) {
		reply.Elems = append(reply.Elems, bulk(member))
		if withScores {
			reply.Elems = append(reply.Elems, zscore(e, []string{member}))
		}
	}
	return reply
}

func zremrangebyrank(e *entry, args []string) (resp.Value, bool) {
	return deleteFrom(e.scores, span(ranked(e), args[0], args[1]))
}
