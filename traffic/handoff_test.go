package traffic_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lease"
)

// patient drains for longer than a test runs, so a drain that returns is complete.
var patient = []spec{
	{words: "edge ingress"}, {words: "hub relay"},
	{"n1 runner", config.Limits{DrainTimeout: api.Duration(time.Hour)}}, {"n2 runner nat", config.Limits{DrainTimeout: api.Duration(time.Hour)}},
}

func web(t *testing.T, handle http.HandlerFunc) string {
	s := httptest.NewServer(handle)
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func (c client) post() (string, error) {
	if _, err := fmt.Fprint(c, "POST / HTTP/1.1\r\nHost: web\r\nContent-Length: 2\r\n\r\nhi"); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(c.Reader, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// drain starts a drain, and returns what waits for its end.
func (w *world) drain(name string) (wait func()) {
	ctx, cancel := context.WithTimeout(w.t.Context(), labtest.Patience)
	done := make(chan error, 1)
	go func() {
		defer cancel()
		w.nodes[name].Drain(ctx, policy)
		done <- ctx.Err()
	}()
	return func() {
		w.t.Helper()
		must(w.t, <-done)
		w.nodes[name].Withdraw(policy)
	}
}

// The ingress is never told that the copy is unready, which is the worst case of
// a notice that loses the race. The clients retry nothing.
func TestHandoffsFailNoRequestAndRepeatNone(t *testing.T) {
	w := newWorld(t, api.Route{}, patient)
	var handled, answered atomic.Int64
	copies := map[string]string{}
	for _, name := range []string{"n1", "n2"} {
		copies[name] = web(t, func(rw http.ResponseWriter, _ *http.Request) { handled.Add(1); fmt.Fprint(rw, name) })
	}
	w.hold("n1", 1, copies["n1"])
	idle, silent := w.dial(), w.dial()
	_, err := idle.post()
	must(t, err)

	var stop atomic.Bool
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop.Store(true)
	for i := range 6 {
		clients.Go(func() {
			for c := w.dial(); !stop.Load(); answered.Add(1) {
				if _, err := c.post(); err != nil {
					t.Errorf("client %d: %v", i, err)
					return
				}
				if i%2 == 0 {
					_ = c.Close()
					c = w.dial()
				}
			}
		})
	}
	from, to := "n1", "n2"
	for token := lease.Ballot(1); token <= 9; token++ {
		enough := answered.Load() + 30
		labtest.Await(t, "requests", func() error {
			if n := answered.Load(); n < enough && !t.Failed() {
				return fmt.Errorf("only %d", n)
			}
			return nil
		})
		w.drain(from)()
		w.window(from, token, 0, false)
		w.hold(to, token+1, copies[to])
		from, to = to, from
	}
	stop.Store(true)
	clients.Wait()
	equal(t, handled.Load(), answered.Load()+1)
	for _, c := range []client{idle, silent} {
		got, err := c.post()
		must(t, err)
		equal(t, got, "n2")
	}
}

func TestADrainWaitsForAReplyThatPauses(t *testing.T) {
	w := newWorld(t, api.Route{}, patient)
	begun, resume := make(chan struct{}), make(chan struct{})
	w.hold("n1", 1, web(t, func(rw http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(rw, "first")
		rw.(http.Flusher).Flush()
		close(begun)
		select {
		case <-resume:
		case <-t.Context().Done():
		}
		fmt.Fprint(rw, strings.Repeat("x", 4<<20))
	}))
	c, got := w.dial(), make(chan string)
	go func() {
		body, err := c.post()
		got <- fmt.Sprint(len(body), err)
	}()
	<-begun
	// This connection is closed for being quiet, which shows that the pause is long enough.
	address := echo(t, "n1")
	w.nodes["n1"].Serve(policy, func(string, int) ([]string, error) { return []string{address}, nil })
	quiet, _ := w.greeted()
	wait := w.drain("n1")
	_, err := quiet.ReadByte()
	equal(t, err, io.EOF)
	close(resume)
	wait()
	w.window("n1", 1, 0, false)
	equal(t, <-got, fmt.Sprint(5+4<<20, nil))
}

func TestADrainEndsAtItsLimit(t *testing.T) {
	w := newWorld(t, api.Route{}, []spec{{words: "edge ingress"}, {"n1 runner", config.Limits{DrainTimeout: api.Duration(50 * time.Millisecond)}}})
	asked := make(chan *net.TCPConn)
	w.hold("n1", 1, serve(t, func(conn *net.TCPConn) {
		if _, err := conn.Read(make([]byte, 64)); err != nil {
			return // an open that was made again
		}
		asked <- conn
		_, _ = io.Copy(io.Discard, conn)
	}))
	c := w.dial()
	fmt.Fprintln(c, "a question")
	conn := <-asked
	wait := w.drain("n1")
	// Until the copy is stopped it may still answer.
	w.nodes["n1"].Drain(t.Context(), policy)
	fmt.Fprintln(conn, "late")
	equal(t, c.line(t), "late")
	wait()
	c.isReset(t)
}
