package contract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var serviceCalls = []clause{{"takes a prefix", takesPrefix}}

func takesPrefix(s *harness.Scene, k kind) {
	const prefix = "app \xff:"
	p, plain := s.PartyWith(lock.Config{Prefix: prefix}), s.Party()
	s.Must(p.Ping(s.Context()))
	m, unprefixed := k.own(p, s.Key, lock.Note("n"), lock.Fenced()), k.own(plain, s.Key)
	h := s.Take(m)
	wantNote(s, k.own(plain, prefix+s.Key), "n")
	for _, key := range s.Keys() {
		harness.Equal(s, fmt.Sprintf("%q has the prefix", key), true, strings.Contains(key, prefix+s.Key))
	}
	harness.Equal(s, "the names", slices.Repeat([]string{unprefixed.Name()}, 3), []string{m.Name(), h.Name(), s.Status(m).Name})
	harness.Equal(s, "the name's start", true, strings.HasPrefix(h.Name(), s.Key))

	s.Unlock(s.Take(k.rival(plain, s.Key)))
	s.Unlock(s.HandOver(h, s.Wait(k.rival(plain, prefix+s.Key))))
	s.WantOnlyCountersLeft()
}

func triesToDo(s *harness.Scene, k kind) {
	m, rival := k.own(s.Party(), s.Key), k.rival(s.Party(), s.Key)
	ran, err := m.TryDo(s.Context(), func(context.Context) error {
		ran, err := rival.TryDo(s.Context(), func(context.Context) error { return errors.New("ran while busy") })
		if ran || err != nil {
			s.Errorf("TryDo of a busy lock = %t, %v", ran, err)
		}
		return lock.ErrBusy // the job's own
	})
	harness.Equal(s, "ran", true, ran)
	harness.WantErr(s, err, lock.ErrBusy)
	s.WantNothingLeft()
}

func hasItsToken(s *harness.Scene, k kind) {
	p := s.Party()
	m, inner, unfenced := k.own(p, s.Key, lock.Fenced()), p.Mutex(s.Key+"i", lock.Fenced()), p.Mutex(s.Key+"u")
	members := map[string][]*lock.Mutex{
		"all":    {mutex(p, s.Key+"a"), writer(p, s.Key+"b"), semaphore(p, s.Key+"c")},
		"quorum": nil, // its members' tokens cannot be compared
	}[k.label]
	if !k.set {
		members = []*lock.Mutex{m}
	}
	s.Must(m.Do(s.Context(), func(ctx context.Context) error {
		return lock.All(inner, unfenced).Do(ctx, func(ctx context.Context) error {
			for _, member := range append(members, inner) {
				token, ok := member.Token(ctx)
				harness.Equal(s, "ok", true, ok)
				harness.Equal(s, "the token of "+member.Name(), s.Status(member).Token, token)
			}
			for _, without := range []*lock.Mutex{unfenced, p.Mutex("not held", lock.Fenced()), lock.All(inner, unfenced), nil} {
				_, ok := without.Token(ctx)
				harness.Equal(s, "a token for "+without.Name(), false, ok)
			}
			return nil
		})
	}))
	_, ok := m.Token(s.Context())
	harness.Equal(s, "a token outside the hold", false, ok)
	s.WantOnlyCountersLeft()
}

type spanKey struct{}

// tracer writes down each span, with the path of its parents. It has no mutex, so
// the race detector checks that only the caller's goroutine runs it.
type tracer struct{ lines []string }

func (t *tracer) trace(ctx context.Context, span lock.Span) (context.Context, func(error)) {
	path := fmt.Sprint(ctx.Value(spanKey{}), "/", span.Phase, " ", span.Name)
	t.lines = append(t.lines, path)
	return context.WithValue(ctx, spanKey{}, path), func(err error) {
		for _, known := range []error{lock.ErrBusy, lock.ErrLost, lock.ErrTicket} {
			if errors.Is(err, known) {
				err = known
			}
		}
		t.lines = append(t.lines, fmt.Sprint(path, ": ", err))
	}
}

func isTraced(s *harness.Scene, k kind) {
	var t tracer
	p, request := s.PartyWith(lock.Config{Trace: t.trace}), context.WithValue(s.Context(), spanKey{}, "request")
	m := k.own(p, s.Key)
	wait, hold := "request/wait "+m.Name(), "request/hold "+m.Name()
	s.Must(m.Do(request, func(ctx context.Context) error {
		harness.Equal[any](s, "the span in Do's context", hold, ctx.Value(spanKey{}))
		_, err := k.rival(p, s.Key).TryLock(request)
		harness.WantErr(s, err, lock.ErrBusy)
		return nil
	}))
	harness.Equal(s, "the spans", []string{wait, wait + ": <nil>", hold, wait, wait + ": lock is busy", hold + ": <nil>"}, t.lines)
	harness.Equal(s, "failures", lock.Failures{Busy: 1}, p.Stats().Failed)
}

func TestSpansOfALossAndAHandOff(t *testing.T) {
	var tr tracer
	s := harness.Pair(t, lock.Config{Trace: tr.trace})
	m, request := s.A.Mutex("x"), context.WithValue(s.Context(), spanKey{}, "")
	h := harness.Take(request, s, m)
	harness.Equal[any](s, "the span in the hold's context", "/hold x", h.Context().Value(spanKey{}))
	ticket := detach(s, h)
	h, err := m.Resume(request, ticket)
	s.Must(err)
	s.Redis.Must(s, "DEL", "x")
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	harness.WantErr(s, h.Unlock(), lock.ErrNotHeld)
	_, err = m.Resume(request, ticket)
	harness.WantErr(s, err, lock.ErrTicket)
	harness.Equal(s, "the spans", []string{
		"/wait x", "/wait x: <nil>", "/hold x", "/hold x: <nil>",
		"/wait x", "/wait x: <nil>", "/hold x", "/hold x: lock lost",
		"/wait x", "/wait x: the ticket is not valid",
	}, tr.lines)
}

func TestATraceNeedsNoEnd(t *testing.T) {
	s := harness.Pair(t, lock.Config{Trace: func(ctx context.Context, _ lock.Span) (context.Context, func(error)) { return ctx, nil }})
	s.Must(s.A.Mutex(name).Do(context.WithValue(s.Context(), spanKey{}, "mine"), func(ctx context.Context) error {
		harness.Equal[any](s, "the caller's value", "mine", ctx.Value(spanKey{}))
		return nil
	}))
}

func TestAnyIsTracedAndTokenedByTheMemberTaken(t *testing.T) {
	var tr tracer
	s := harness.Pair(t, lock.Config{Trace: tr.trace})
	s.Take(s.B.Mutex("a"))
	m := lock.Any(s.A.Mutex("a", lock.Fenced()), s.A.Mutex("b", lock.Fenced()))
	s.Must(m.Do(context.WithValue(s.Context(), spanKey{}, ""), func(ctx context.Context) error {
		token, _ := m.Token(ctx)
		harness.Equal(s, "the token", s.Status(s.B.Mutex("b")).Token, token)
		return nil
	}))
	harness.Equal(s, "the spans", []string{"/wait a", "/wait a: <nil>", "/hold b", "/hold b: <nil>"}, tr.lines)
	harness.Equal(s, "failures", lock.Failures{}, s.A.Stats().Failed)
}

func TestFailuresAreCountedByReason(t *testing.T) {
	s := harness.Pair(t, lock.Config{Retries: -1})
	m := s.A.Mutex(name)
	s.B.Take()
	harness.WantBusy(s, m)
	for range 2 {
		s.A.Queue(s.Context()).Abandon(s)
	}
	s.Redis.Must(s, "SET", "data", "1")
	for range 3 {
		harness.WantErr(s, s.Start(s.A.Mutex("data")).Err(s), lock.ErrNotLock)
	}
	s.A.Die()
	for range 4 {
		ran, err := m.TryDo(s.Context(), func(context.Context) error { return nil })
		harness.WantErr(s, err, lock.ErrUnavailable)
		harness.Equal(s, "ran", false, ran)
	}
	harness.Equal(s, "failures", lock.Failures{Busy: 1, Cancelled: 2, Other: 3, Unavailable: 4}, s.A.Stats().Failed)

	var page strings.Builder
	s.Must(s.A.Stats().WritePrometheus(&page))
	for i, reason := range []string{"busy", "cancelled", "other", "unavailable"} {
		line := fmt.Sprintf("\nholdfast_acquire_failures_total{reason=%q} %d\n", reason, i+1)
		harness.Equal(s, "the metrics have "+line, true, strings.Contains(page.String(), line))
	}
}

func TestTryDoReportsWhatIsNotBusy(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	m := s.A.Mutex(name)
	fault := s.A.Once(replyTo("acquire"), proxy.Cut)
	ran, err := m.TryDo(s.Context(), func(ctx context.Context) error {
		_, err := m.TryDo(ctx, func(context.Context) error { return nil })
		harness.WantErr(s, err, lock.ErrDeadlock)
		s.Redis.Must(s, "DEL", name)
		return nil
	})
	s.Await(fault)
	harness.Equal(s, "ran", true, ran)
	harness.WantErr(s, err, lock.ErrLost)

	s.B.Take()
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	_, err = m.TryDo(ctx, func(context.Context) error { return nil })
	harness.WantErr(s, err, context.Canceled)
	_, err = m.TryDo(s.Context(), nil)
	harness.WantFailure(s, err, "nil")
}

func TestPingFollowsAnOutageAQuarantineAndAShutdown(t *testing.T) {
	s := harness.Pair(t, lock.Config{Quarantine: 2 * lease})
	ready := func() bool { return s.A.Ping(s.Context()) == nil }
	h := s.A.Take()
	s.Must(s.A.Ping(s.Context()))

	s.A.Die()
	harness.WantErr(s, s.A.Ping(s.Context()), lock.ErrUnavailable)
	s.A.Heal()
	redistest.Eventually(s, "the outage to end", ready)

	s.Must(s.Server.Restart())
	redistest.Eventually(s, "the quarantine to show", func() bool {
		err := s.A.Ping(s.Context())
		harness.WantErr(s, err, lock.ErrUnavailable)
		return errors.As(err, new(*lock.QuarantineError))
	})
	redistest.Eventually(s, "the quarantine to end", ready)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)

	h = s.A.Take()
	stopped := inBackground(s, func() error { return s.A.Shutdown(s.Context()) })
	redistest.Eventually(s, "Shutdown to show", func() bool { return errors.Is(s.A.Ping(s.Context()), lock.ErrClosed) })
	s.Unlock(h)
	s.Must(stopped())
	harness.WantFailure(s, new(lock.Client).Ping(s.Context()), "nil or zero")
}

func TestPingEndsWithItsContext(t *testing.T) {
	s := harness.Pair(t, lock.Config{Timeout: time.Hour})
	s.A.Net.Blackhole()
	ctx, cancel := context.WithTimeout(s.Context(), 20*time.Millisecond)
	defer cancel()
	harness.WantErr(s, s.A.Ping(ctx), context.DeadlineExceeded)
	s.A.Net.Cut()
}
