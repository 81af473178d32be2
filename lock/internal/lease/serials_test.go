package lease

import (
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/lock/internal/script"
)

func TestNoLockGetsTheSameSerialTwice(t *testing.T) {
	type field struct {
		key    string
		serial uint64
	}
	s := &serials{seed: maphash.MakeSeed()}
	var seen sync.Map
	var workers sync.WaitGroup
	for worker := range uint64(4) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(worker, 1))
			for range 20_000 {
				terms := mutexTerms(fmt.Sprint(random.IntN(1<<random.IntN(12))), 0)
				if terms.Weight = 1; random.IntN(4) == 0 {
					terms.Kind, terms.Weight = script.Semaphore, 1+random.IntN(3)
				}
				first := s.next(terms)
				for i := range uint64(terms.Weight) {
					if _, again := seen.LoadOrStore(field{terms.Key, first + i}, true); again {
						t.Errorf("the lock %s got %d twice", terms.Key, first+i)
						return
					}
				}
			}
		})
	}
	workers.Wait()
}
