package locktest

import (
	"sync"

	"github.com/holdfast/holdfast/watchdog"
)

// census counts a client's holds that have begun and ended, by name.
type census struct {
	mu           sync.Mutex
	begun, ended map[string]int
	all          uint64 // that have begun
}

// count is a [watchdog.Listener].
func (c *census) count(e watchdog.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.begun == nil {
		c.begun, c.ended = map[string]int{}, map[string]int{}
	}
	switch e.Kind {
	case watchdog.Acquired:
		c.begun[e.Name]++
		c.all++
	case watchdog.Lost, watchdog.Released:
		c.ended[e.Name]++
	}
}

func (c *census) total() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.all
}

func (c *census) of(name string) (begun, ended int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.begun[name], c.ended[name]
}
