package memredis

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"

	"github.com/holdfast/holdfast/resp"
)

// compiled holds a *lua.FunctionProto for each script's SHA-1. Compiling costs
// more than many runs, and servers are many and restart often.
var compiled sync.Map

// scriptRun is the script that a server is running.
type scriptRun struct {
	session   *Session
	keys      map[string]bool
	operation string
}

func (s *Server) newLua() *lua.LState {
	l := lua.NewState(lua.Options{SkipOpenLibs: true, CallStackSize: 64, RegistrySize: 1024, RegistryMaxSize: 1 << 20})
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenString, lua.OpenMath} {
		l.Push(l.NewFunction(open))
		l.Call(0, 0)
	}
	l.SetGlobal("redis", l.SetFuncs(l.NewTable(), map[string]lua.LGFunction{
		"call": func(l *lua.LState) int {
			reply := s.callFromLua(l)
			if reply.Kind == resp.Failure {
				l.Error(toLua(l, reply), 0)
			}
			l.Push(toLua(l, reply))
			return 1
		},
		"pcall": func(l *lua.LState) int {
			l.Push(toLua(l, s.callFromLua(l)))
			return 1
		},
	}))
	return l
}

func (s *Server) callFromLua(l *lua.LState) resp.Value {
	args := make([]string, l.GetTop())
	for i := range args {
		switch arg := l.Get(i + 1).(type) {
		case lua.LString:
			args[i] = string(arg)
		case lua.LNumber:
			args[i] = formatFloat(float64(arg))
		default:
			return s.misuse("ERR Lua redis lib command arguments must be strings or integers: %q, then %v", args[:i], arg)
		}
	}
	return s.execute(s.running.session, args)
}

// load is SCRIPT LOAD.
func (s *Server) load(source string) resp.Value {
	sha := fmt.Sprintf("%x", sha1.Sum([]byte(source)))
	proto, found := compiled.Load(sha)
	if !found {
		chunk, err := parse.Parse(strings.NewReader(source), "user_script")
		if err == nil {
			proto, err = lua.Compile(chunk, "user_script")
		}
		if err != nil {
			return s.misuse("ERR Error compiling script: %v", err)
		}
		compiled.Store(sha, proto)
	}
	s.scripts[sha] = s.lua.NewFunctionFromProto(proto.(*lua.FunctionProto))
	return bulk(sha)
}

// eval is EVALSHA.
func (s *Server) eval(c *Session, sha string, args []string) resp.Value {
	script := s.scripts[sha]
	if script == nil {
		return failure("NOSCRIPT No matching script. Please use EVAL.")
	}
	count := number(args[0])
	keys, argv := bulks(args[1:1+count]), bulks(args[1+count:])
	s.running = &scriptRun{session: c, keys: map[string]bool{}, operation: argv.At(0).Str}
	defer func() { s.running = nil }()
	for _, key := range keys.Elems {
		s.running.keys[key.Str] = true
	}
	l := s.lua
	l.SetGlobal("KEYS", toLua(l, keys))
	l.SetGlobal("ARGV", toLua(l, argv))
	l.Push(script)
	if err := l.PCall(0, 1, nil); err != nil {
		var raised *lua.ApiError
		if errors.As(err, &raised) && fromLua(raised.Object).Kind == resp.Failure {
			return fromLua(raised.Object)
		}
		return s.misuse("ERR the script %q failed: %q", s.running.operation, err)
	}
	defer l.Pop(1)
	return fromLua(l.Get(-1))
}

func toLua(l *lua.LState, v resp.Value) lua.LValue {
	tagged := func(tag string) lua.LValue {
		table := l.CreateTable(0, 1)
		table.RawSetString(tag, lua.LString(v.Str))
		return table
	}
	switch v.Kind {
	case resp.Simple:
		return tagged("ok")
	case resp.Failure:
		return tagged("err")
	case resp.Integer:
		return lua.LNumber(v.Int)
	case resp.Bulk:
		return lua.LString(v.Str)
	case resp.Array:
		table := l.CreateTable(len(v.Elems), 0)
		for _, elem := range v.Elems {
			table.Append(toLua(l, elem))
		}
		return table
	default:
		return lua.LFalse
	}
}

func fromLua(value lua.LValue) resp.Value {
	switch v := value.(type) {
	case lua.LString:
		return bulk(string(v))
	case lua.LNumber:
		return integer(int64(v))
	case lua.LBool:
		if v {
			return integer(1)
		}
	case *lua.LTable:
		if text, found := v.RawGetString("err").(lua.LString); found {
			return failure(string(text))
		}
		if text, found := v.RawGetString("ok").(lua.LString); found {
			return simple(string(text))
		}
		list := array()
		for i := 1; v.RawGetInt(i) != lua.LNil; i++ {
			list.Elems = append(list.Elems, fromLua(v.RawGetInt(i)))
		}
		return list
	}
	return null
}
