package server

import (
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// reportSpread runs measure in a benchmark's loop, and reports what it returns.
func reportSpread(b *testing.B, measure func() time.Duration) {
	var samples []time.Duration
	for b.Loop() {
		samples = append(samples, measure())
	}
	slices.Sort(samples)
	b.ReportMetric(0, "ns/op") // most of which is setting up
	b.ReportMetric(samples[len(samples)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(samples[len(samples)-1].Seconds()*1000, "max-ms")
}

// From before DEL's connection is dialled until the holder's context has ended.
func BenchmarkDeletedKeyReachesItsHolder(b *testing.B) {
	s := redistest.Start(b)
	c := harness.Dial(b, s.URL())
	reportSpread(b, func() time.Duration {
		h := harness.Take(b.Context(), b, c.Mutex("a"))
		awaitWatched(b, s)
		began := time.Now()
		s.Must(b, "DEL", "a")
		<-h.Context().Done()
		took := time.Since(began)
		_ = h.Unlock() // it is lost
		return took
	})
}

// From Dial until the grant.
func BenchmarkFirstLock(b *testing.B) {
	firstLock := func(b *testing.B, url string) time.Duration {
		began := time.Now()
		c := harness.Dial(b, url)
		defer c.Close()
		h := harness.Take(b.Context(), b, c.Mutex("a"))
		defer harness.Release(b, h)
		return time.Since(began)
	}
	b.Run("new server", func(b *testing.B) {
		reportSpread(b, func() time.Duration {
			s := redistest.Start(b)
			defer s.Kill()
			return firstLock(b, s.URL())
		})
	})
	b.Run("server in use", func(b *testing.B) {
		s := redistest.Start(b)
		firstLock(b, s.URL())
		reportSpread(b, func() time.Duration { return firstLock(b, s.URL()) })
	})
	b.Run("miniredis", func(b *testing.B) {
		reportSpread(b, func() time.Duration { return firstLock(b, redistest.StartMini(b).URL()) })
	})
}
