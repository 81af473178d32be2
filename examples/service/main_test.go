package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/lock/locktest"
)

func TestMain(m *testing.M) { harness.Main(m) }

func respond(handler http.Handler) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response
}

func TestReadinessFollowsRedis(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	isReady := func() bool { return respond(ready(s.A.Client)).Code == http.StatusOK }
	redistest.Eventually(s, "readiness", isReady)
	s.A.Net.Blackhole()
	harness.Equal(s, "the status", http.StatusServiceUnavailable, respond(ready(s.A.Client)).Code)
	s.A.Heal()
	redistest.Eventually(s, "readiness again", isReady)
}

func TestMetricsAreServed(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.A.Take()
	harness.Equal(s, "the grant is there", true, strings.Contains(respond(metrics(s.A.Client)).Body.String(), "\nholdfast_acquired_total 1\n"))
}

func TestShutdownLetsARequestTakeALock(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	addr, stopping := make(chan string, 1), make(chan struct{})
	server := &http.Server{
		Addr: "127.0.0.1:0",
		BaseContext: func(l net.Listener) context.Context {
			addr <- l.Addr().String()
			return context.Background()
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			self, err := os.FindProcess(os.Getpid())
			if err = errors.Join(err, self.Signal(syscall.SIGTERM)); err == nil {
				<-stopping
				err = s.A.Mutex(s.Key).Do(r.Context(), func(context.Context) error { return nil })
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		}),
	}
	server.RegisterOnShutdown(func() { close(stopping) })
	served := make(chan error, 1)
	go func() { served <- serve(s.A.Client, server) }()

	response, err := http.Get("http://" + redistest.Receive(s, "the server to listen", addr))
	s.Must(err)
	s.Must(response.Body.Close())
	harness.Equal(s, "the status", http.StatusOK, response.StatusCode)
	s.Must(redistest.Receive(s, "serve to return", served))
	harness.WantErr(s, s.A.Ping(s.Context()), lock.ErrClosed)
	s.WantNothingLeft()
}

func TestShipAnswersForEachOutcome(t *testing.T) {
	c := locktest.New(t)
	harness.Equal(t, "the status", http.StatusOK, respond(ship(c.Client)).Code)
	c.Busy("orders:")
	harness.Equal(t, "the status", http.StatusConflict, respond(ship(c.Client)).Code)
	c.Outage()
	harness.Equal(t, "the status", http.StatusServiceUnavailable, respond(ship(c.Client)).Code)
}
