package metrics

import (
	"bytes"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// scrape parses the page as Prometheus would, and checks its naming conventions.
func scrape(t *testing.T, stats lock.Stats) map[string]*dto.MetricFamily {
	t.Helper()
	var page bytes.Buffer
	if err := stats.WritePrometheus(&page); err != nil {
		t.Fatal(err)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page.Bytes()))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, &page)
	}
	for name, family := range families {
		kind := family.GetType()
		if !strings.HasPrefix(name, "holdfast_") || family.GetHelp() == "" || kind == dto.MetricType_UNTYPED {
			t.Errorf("%s lacks the prefix, its help or its type", name)
		}
		if strings.HasSuffix(name, "_total") != (kind == dto.MetricType_COUNTER) ||
			strings.HasSuffix(name, "_seconds") != (kind == dto.MetricType_HISTOGRAM) {
			t.Errorf("%s has the wrong suffix for a %v", name, kind)
		}
	}
	return families
}

// series returns each counter and gauge, and each histogram's count, by its
// name and labels.
func series(families map[string]*dto.MetricFamily) map[string]float64 {
	values := map[string]float64{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(name, "holdfast_")
			for _, label := range m.GetLabel() {
				key += " " + label.GetName() + "=" + label.GetValue()
			}
			// The two that m is not read as zero.
			values[key] += m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return values
}

func TestEachFigureHasItsOwnSeries(t *testing.T) {
	stats := lock.Stats{Waiters: 1, WaitTime: watchdog.Histogram{Count: 2}, Stats: watchdog.Stats{
		Acquired: 3, Renewed: 4, Retried: 5, Released: 6, DroppedEvents: 7,
		Lost:        [watchdog.Vetoed + 1]uint64{watchdog.Deleted: 8, watchdog.Unreachable: 9, watchdog.Expired: 10, watchdog.Vetoed: 11},
		Leases:      [watchdog.Dead]int{watchdog.Initial: 12, watchdog.Running: 13, watchdog.Retrying: 14, watchdog.Terminating: 15},
		RenewalTime: watchdog.Histogram{Count: 16},
		HoldTime:    watchdog.Histogram{Count: 17},
	}, Failed: lock.Failures{Busy: 18, Unavailable: 19, Cancelled: 20, Other: 21}, Quarantined: 22 * time.Second}
	want := map[string]float64{
		"acquire_failures_total reason=busy":        18,
		"acquire_failures_total reason=unavailable": 19,
		"acquire_failures_total reason=cancelled":   20,
		"acquire_failures_total reason=other":       21,

		"waiters":                      1,
		"wait_seconds":                 2,
		"acquired_total":               3,
		"renewals_total":               4,
		"renewal_failures_total":       5,
		"released_total":               6,
		"dropped_events_total":         7,
		"lost_total cause=deleted":     8,
		"lost_total cause=unreachable": 9,
		"lost_total cause=expired":     10,
		"lost_total cause=vetoed":      11,
		"leases state=initial":         12,
		"leases state=running":         13,
		"leases state=retrying":        14,
		"leases state=terminating":     15,
		"renewal_seconds":              16,
		"hold_seconds":                 17,
		"quarantine_seconds_total":     22,
	}
	if diff := cmp.Diff(want, series(scrape(t, stats))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBucketsAreCumulativeAndInSeconds(t *testing.T) {
	waits := []time.Duration{0, time.Millisecond, time.Millisecond + 1, time.Second, 24 * time.Hour}
	var stats lock.Stats
	var sum time.Duration
	for _, d := range waits {
		stats.WaitTime.Observe(d)
		sum += d
	}

	h := scrape(t, stats)["holdfast_wait_seconds"].GetMetric()[0].GetHistogram()
	if h.GetSampleSum() != sum.Seconds() {
		t.Errorf("the sum is %v, want %v", h.GetSampleSum(), sum.Seconds())
	}
	last := 0.0
	for _, bucket := range h.GetBucket() {
		var want uint64
		for _, d := range waits {
			if d.Seconds() <= bucket.GetUpperBound() {
				want++
			}
		}
		if bucket.GetCumulativeCount() != want || bucket.GetUpperBound() <= last {
			t.Errorf("after the bound %v comes %v; want a higher bound and a count of %d", last, bucket, want)
		}
		last = bucket.GetUpperBound()
	}
	if !math.IsInf(last, 1) {
		t.Errorf("the last bound is %v, want +Inf", last)
	}
}

func TestALiveClientKeepsTheSeriesItStartsWith(t *testing.T) {
	c := harness.Dial(t, redistest.StartMini(t).URL())
	want := series(scrape(t, c.Stats()))

	harness.Release(t, harness.Take(t.Context(), t, c.Mutex("a \"name\"\n")))
	for _, key := range []string{"acquired_total", "released_total", "wait_seconds", "hold_seconds"} {
		want[key]++
	}
	if diff := cmp.Diff(want, series(scrape(t, c.Stats()))); diff != "" {
		t.Errorf("after one lock and unlock (-want +got):\n%s", diff)
	}
}
