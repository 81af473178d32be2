// Service is an HTTP service that takes a lock for each order. It has a readiness
// probe and metrics, and shuts down without cutting a request short.
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/lock"
)

func main() {
	ctx := context.Background()
	c, err := lock.Dial(ctx, cmp.Or(os.Getenv("HOLDFAST_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	mux := http.NewServeMux()
	mux.Handle("POST /orders/{id}/ship", ship(c))
	mux.Handle("GET /ready", ready(c))
	mux.Handle("GET /metrics", metrics(c))
	if err := serve(c, &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "localhost:8080"), Handler: mux, ReadHeaderTimeout: 5 * time.Second}); err != nil {
		log.Panic(err)
	}
}

func ship(c *lock.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		m := c.Mutex("orders:"+r.PathValue("id"), lock.MaxWait(time.Second))
		err := m.Do(r.Context(), func(context.Context) error {
			return nil // ship the order here, and pass the context to each call
		})
		switch {
		case errors.Is(err, lock.ErrBusy):
			http.Error(w, "the order is being shipped", http.StatusConflict)
		case errors.Is(err, lock.ErrUnavailable):
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		case err != nil: // after lock.ErrLost, the work may have been done
			http.Error(w, "shipping failed", http.StatusInternalServerError)
		}
	}
}

// ready fails while Redis is unreachable or grants are paused, and from Shutdown
// on. Use it only for a service that is of no use without locks, since every
// replica turns unready at once. Never use it for liveness.
func ready(c *lock.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		if err := c.Ping(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}

// metrics serves Prometheus's text format. Alert on holdfast_lost_total.
func metrics(c *lock.Client) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_ = c.Stats().WritePrometheus(w)
	}
}

// serve stops the server first, so that running requests can still take locks.
// The client's Shutdown then goes on renewing until the last holder has unlocked.
func serve(c *lock.Client, server *http.Server) error {
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	var err error
	select {
	case err = <-failed:
	case <-stopping.Done():
	}

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), c.Shutdown(ctx))
}
