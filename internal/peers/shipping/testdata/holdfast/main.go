// Takes and releases one lock with holdfast, at the URL in its argument.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/holdfast/holdfast/lock"
)

func main() {
	if err := run(context.Background(), os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, url string) error {
	c, err := lock.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer c.Close()
	h, err := c.Mutex("job").Lock(ctx)
	if err != nil {
		return err
	}
	fmt.Println("locked")
	return h.Unlock()
}
