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
	"EXISTS":    {sums: true, read: func(e *entry, _ []string) resp.Value { return boolean(!e.empty()) }},
	"TYPE":      {read: func(e *entry, _ []string) resp.Value { return simple(cmp.Or(e.kind, "none")) }},
	"PTTL":      {read: pttl},
	"DEL":       {sums: true, write: del},
	"PEXPIRE":   {arity: 1, write: pexpire},
	"PEXPIREAT": {arity: 1, write: pexpireAt},
	"PERSIST":   {write: persist},

	"GET":  {kind: "string", read: get},
	"SET":  {arity: 1, write: set},
	"INCR": {kind: "string", write: incr},

	"HGET":       {kind: "hash", arity: 1, read: hget},
	"HMGET":      {kind: "hash", arity: 1, read: hmget},
	"HEXISTS":    {kind: "hash", arity: 1, read: func(e *entry, args []string) resp.Value { return boolean(hget(e, args).Kind != resp.Null) }},
	"HLEN":       {kind: "hash", read: func(e *entry, _ []string) resp.Value { return integer(len(e.hash)) }},
	"HKEYS":      {kind: "hash", read: func(e *entry, _ []string) resp.Value { return bulks(slices.Sorted(maps.Keys(e.hash))) }},
	"HGETALL":    {kind: "hash", read: hgetall},
	"HSCAN":      {kind: "hash", arity: 1, read: func(e *entry, _ []string) resp.Value { return array(bulk("0"), hgetall(e, nil)) }},
	"HRANDFIELD": {kind: "hash", arity: 2, read: hrandfield},
	"HSET":       {kind: "hash", arity: 2, write: hset},
	"HDEL":       {kind: "hash", arity: 1, write: func(e *entry, args []string) (resp.Value, bool) { return deleteFrom(e.hash, args) }},

	"LLEN":   {kind: "list", read: func(e *entry, _ []string) resp.Value { return integer(len(e.list)) }},
	"LINDEX": {kind: "list", arity: 1, read: func(e *entry, args []string) resp.Value { return bulks(span(e.list, args[0], args[0])).At(0) }},
	"LRANGE": {kind: "list", arity: 2, read: func(e *entry, args []string) resp.Value { return bulks(span(e.list, args[0], args[1])) }},
	"RPUSH":  {kind: "list", arity: 1, write: rpush},
	"LPOP":   {kind: "list", write: lpop},
	"LREM":   {kind: "list", arity: 2, write: lrem},

	"ZCARD":  {kind: "zset", read: func(e *entry, _ []string) resp.Value { return integer(len(e.scores)) }},
	"ZSCORE": {kind: "zset", arity: 1, read: zscore},
	"ZCOUNT": {kind: "zset", arity: 2, read: func(e *entry, args []string) resp.Value { return integer(len(e.between(args[0], args[1]))) }},
	"ZRANGE": {kind: "zset", arity: 2, read: func(e *entry, args []string) resp.Value {
		return e.listed(span(e.between("-inf", "+inf"), args[0], args[1]), args[2:])
	}},
	"ZRANGEBYSCORE": {kind: "zset", arity: 2, read: func(e *entry, args []string) resp.Value { return e.listed(e.between(args[0], args[1]), args[2:]) }},
	"ZADD":          {kind: "zset", arity: 2, write: zadd},
	"ZREM":          {kind: "zset", arity: 1, write: func(e *entry, args []string) (resp.Value, bool) { return deleteFrom(e.scores, args) }},
	"ZREMRANGEBYSCORE": {kind: "zset", arity: 2, write: func(e *entry, args []string) (resp.Value, bool) {
		return deleteFrom(e.scores, e.between(args[0], args[1]))
	}},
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
	return e.expireAt(time.Now().UnixMilli()+number(args[0]), args[1:])
}

func pexpireAt(e *entry, args []string) (resp.Value, bool) {
	return e.expireAt(number(args[0]), args[1:])
}

func (e *entry) expireAt(at int64, options []string) (resp.Value, bool) {
	if len(options) > 0 {
		panic(errSyntax) // Redis 6.2 has none
	}
	if e.empty() || at <= time.Now().UnixMilli() {
		return del(e, nil)
	}
	e.expires = at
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
		switch option := strings.ToUpper(args[i]); option {
		case "PX":
			i++
			if number(args[i]) <= 0 {
				panic(refusal("ERR invalid expire time in 'set' command"))
			}
			next.expires = time.Now().UnixMilli() + number(args[i])
		case "KEEPTTL":
			next.expires = e.expires
		case "NX", "XX":
			if e.empty() != (option == "NX") {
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

func hmget(e *entry, args []string) resp.Value {
	values := array()
	for i := range args {
		values.Elems = append(values.Elems, hget(e, args[i:]))
	}
	return values
}

func hgetall(e *entry, _ []string) resp.Value {
	pairs := array()
	for _, field := range slices.Sorted(maps.Keys(e.hash)) {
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
		e.hash[pair[0]] = pair[1]
	}
	return integer(len(e.hash) - before), true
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
	if !slices.Contains([]string{"", "NX", "XX", "GT"}, option) {
		panic(errSyntax)
	}
	if e.scores == nil {
		e.scores = map[string]float64{}
	}
	before, changed := len(e.scores), 0
	for pair := range slices.Chunk(args, 2) {
		next := score(pair[0])
		old, found := e.scores[pair[1]]
		if found && (option == "NX" || next == old || option == "GT" && next < old) || !found && option == "XX" {
			continue
		}
		e.scores[pair[1]], changed = next, changed+1
	}
	if countsChanges {
		return integer(changed), changed > 0
	}
	return integer(len(e.scores) - before), changed > 0
}

// between returns the members whose scores are within two bounds, in order.
func (e *entry) between(low, high string) (members []string) {
	bound := func(text string, inward float64) float64 {
		if open, found := strings.CutPrefix(text, "("); found {
			return math.Nextafter(score(open), inward)
		}
		return score(text)
	}
	from, to := bound(low, math.Inf(1)), bound(high, math.Inf(-1))
	for member, f := range e.scores {
		if from <= f && f <= to {
			members = append(members, member)
		}
	}
	slices.SortFunc(members, func(a, b string) int { return cmp.Or(cmp.Compare(e.scores[a], e.scores[b]), cmp.Compare(a, b)) })
	return members
}

// listed applies a range's options LIMIT and WITHSCORES.
func (e *entry) listed(members, options []string) resp.Value {
	withScores := false
	for i := 0; i < len(options); i++ {
		switch strings.ToUpper(options[i]) {
		case "WITHSCORES":
			withScores = true
		case "LIMIT":
			members = span(members, options[i+1], "-1")
			members = members[:min(len(members), int(number(options[i+2])))]
			i += 2
		default:
			panic(errSyntax)
		}
	}
	list := array()
	for _, member := range members {
		if list.Elems = append(list.Elems, bulk(member)); withScores {
			list.Elems = append(list.Elems, bulk(formatFloat(e.scores[member])))
		}
	}
	return list
}
