package script

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

const javaThread = "8f14e45f-ceea-467f-a0e6-1c2b3d4e5f60:31"

// listener is a subscription by a client of its own.
type listener struct {
	tr       *trial
	channel  string
	messages chan string
	cancel   func()
}

func (tr *trial) listen(channel string) *listener {
	l := &listener{tr: tr, channel: channel, messages: make(chan string, 1000)}
	c, err := conn.Config{Quarantine: -1}.Dial(tr.Context(), tr.server.URL())
	if err != nil {
		tr.Fatal(err)
	}
	tr.Cleanup(c.Close)
	before := l.subscribers()
	unsubscribe := c.Listen(channel, func(message string) { l.messages <- message })
	l.cancel = func() {
		unsubscribe()
		redistest.Eventually(tr, "the subscription to end", func() bool { return l.subscribers() == before })
	}
	redistest.Receive(tr, "the confirmation", l.messages)
	return l
}

func (l *listener) subscribers() int64 {
	return l.tr.server.Must(l.tr, "PUBSUB", "NUMSUB", l.channel).At(1).Int
}

// heard returns the messages since it was last called, joined by spaces.
func (l *listener) heard() string {
	l.tr.server.Must(l.tr, "PUBLISH", l.channel, "end")
	var messages []string
	for {
		message := redistest.Receive(l.tr, "a message", l.messages)
		if message == "end" {
			return strings.Join(messages, " ")
		}
		messages = append(messages, message)
	}
}

func (l *listener) want(want string) {
	l.tr.Helper()
	if got := l.heard(); got != want {
		l.tr.Errorf("%s had the messages %q, want %q", l.channel, got, want)
	}
}

// Java sleeps for the TTL that it has read, unless a message comes.
func TestTakingAHoldOverNeverShortensItsTTLInSilence(t *testing.T) {
	for _, kind := range []*Kind{Mutex, Fair} {
		tr := newTrial(t, kind)
		tr.wantVerdict(&tr.Request, Granted)
		tr.wantFate(Live, tr.Detach())
		channel := kind.LockChannel(tr.Key)
		if kind == Fair {
			channel += ":" + javaThread
			tr.server.Must(t, "RPUSH", related(queueKey, tr.Key), javaThread)
			tr.server.Must(t, "ZADD", related(deadlinesKey, tr.Key), strconv.FormatInt(time.Now().Add(2*time.Hour).UnixMilli(), 10), javaThread)
		}
		java := tr.listen(channel)

		resumed := tr.rival()
		resumed.Other, resumed.TTL = tr.ID.String(), time.Minute
		tr.send(resumed.Resume())
		java.want("0")

		next := tr.permits(20, 1)
		next.Other, next.TTL = resumed.ID.String(), time.Second
		tr.send(next.Replace())
		if left := tr.server.TTL(t, tr.Key).Round(time.Minute); left != time.Minute {
			t.Errorf("the TTL is %v after a hand-over, want the minute that it was", left)
		}
	}
}

func TestFairUnlockWakesPlainWaiters(t *testing.T) {
	tr := newTrial(t, Fair)
	plain := tr.listen(Mutex.LockChannel(tr.Key))
	tr.wantVerdict(&tr.Request, Granted)
	for serial, want := range []bool{false, true, true} {
		if got := tr.answer(tr.permits(uint64(10+serial), 1)); got.Queued != want {
			t.Errorf("fair waiter %d got %+v, want Queued to be %v", serial, got, want)
		}
	}
	tr.wantFate(Live, tr.Release())
	plain.want("0")
}

// sweep sends the first step of a sweep, and reports whether it suspects a Java writer.
func (tr *trial) sweep(suspects bool) bool {
	return ParseSweep(tr.send(tr.Sweep(NewSweep(suspects)))).Suspects
}

// enterAsJava does what a Java reader's lock or renewal does to the Hash.
func (tr *trial) enterAsJava() {
	tr.server.Must(tr, "HSET", tr.Key, "mode", "read", javaThread, "1")
	tr.server.Must(tr, "PEXPIRE", tr.Key, "30000")
}

func TestWriterHoldsReadersBackOnlyWhileThatCanHelpIt(t *testing.T) {
	t.Parallel()
	tr := newTrial(t, Read)
	writer := tr.rival()
	tr.enterAsJava()
	for range 2 { // the Java reader may have crashed, and then the lock must run out
		tr.wantVerdict(writer, Busy)
		tr.wantVerdict(&tr.Request, Busy)
		time.Sleep(600 * time.Millisecond)
	}
	readers := tr.listen(Read.LockChannel(tr.Key))
	tr.enterAsJava()
	tr.wantVerdict(writer, Busy)
	readers.want("1")
	tr.wantVerdict(&tr.Request, Granted)
	tr.wantVerdict(writer, Busy)
	tr.wantVerdict(tr.permits(2, 1), Granted)

	tr.wantFate(Gone, writer.Release())
	if tr.server.Exists(t, related(writerMarkKey, tr.Key)) {
		t.Error("the writer gave up, and left its mark")
	}
}

func TestReadersMakeWayForAJavaWriter(t *testing.T) {
	t.Parallel()
	tr := newTrial(t, Read)
	tr.wantVerdict(&tr.Request, Granted)
	second := tr.permits(2, 1)

	tr.listen(Read.LockChannel(tr.Key)) // all that a waiting Java writer does
	tr.sweep(tr.sweep(false))
	tr.wantVerdict(second, Busy)
	tr.wantFate(Live, tr.Release())
	if got := tr.answer(second); got.Verdict != Busy || got.Stands > 101*time.Millisecond {
		t.Fatalf("once the lock is free, a reader got %+v, want to wait for Java's head start", got)
	}
	redistest.Eventually(t, "the head start to end", func() bool { return tr.answer(second).Verdict == Granted })
}

func TestReadersStopMakingWayForAJavaWriterThatGaveUp(t *testing.T) {
	t.Parallel()
	tr := newTrial(t, Read)
	tr.wantVerdict(&tr.Request, Granted)
	second := tr.permits(2, 1)
	reader, java := tr.listen(Read.LockChannel(tr.Key)), tr.listen(Read.LockChannel(tr.Key))
	tr.sweep(tr.sweep(false))
	if got := tr.answer(second); got.Verdict != Busy || !got.Sweep {
		t.Fatalf("got %+v, want a refusal that asks for a sweep", got)
	}
	java.cancel()
	tr.sweep(false)
	reader.want("1")
	tr.wantVerdict(second, Granted)
}
