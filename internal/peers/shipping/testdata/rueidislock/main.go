// Takes and releases one lock with rueidislock, at the URL in its argument.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

func main() {
	if err := run(context.Background(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string) error {
	option, err := rueidis.ParseURL(url)
	if err != nil {
		return err
	}
	locker, err := rueidislock.NewLocker(rueidislock.LockerOption{ClientOption: option})
	if err != nil {
		return err
	}
	defer locker.Close()
	_, unlock, err := locker.WithContext(ctx, "job")
	if err != nil {
		return err
	}
	fmt.Println("locked")
	unlock()
	return nil
}
