// Has some clients take one lock over and over, and prints a line at each grant. It is built
// against each release. Its arguments are the URL, the kind of lock and the number of clients.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/lock"
)

func main() {
	ctx, kind := context.Background(), os.Args[2]
	clients, _ := strconv.Atoi(os.Args[3])
	for range clients {
		go func() {
			c, err := lock.Dial(ctx, os.Args[1])
			if err != nil {
				log.Fatal(err)
			}
			m := map[string]*lock.Mutex{"mutex": c.Mutex(kind), "writer": c.RWMutex(kind).Writer(), "semaphore": c.Semaphore(kind, 2)}[kind]
			for err == nil {
				err = m.Do(ctx, func(context.Context) error {
					fmt.Println("granted")
					time.Sleep(5 * time.Millisecond)
					return nil
				})
			}
			log.Fatal(err)
		}()
	}
	select {}
}
