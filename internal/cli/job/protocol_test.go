//go:build unix

package job

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/faketime"
)

func TestDeadlineIsNeverLater(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		want := time.Now().Add(10 * time.Second)
		sent := newDeadline(want)

		clockSetBack := sent
		clockSetBack.Wall += int64(time.Hour)
		if got := clockSetBack.local(); !got.Equal(want) {
			t.Errorf("after the clock was set back: got %v, want %v", got, want)
		}

		time.Sleep(4 * time.Second)
		if got := sent.local(); !got.Equal(want) {
			t.Errorf("after the message was held up: got %v, want %v", got, want)
		}
	})
}
