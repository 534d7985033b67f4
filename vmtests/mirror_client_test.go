//go:build vm

package vmtests

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lib/pq"

	"github.com/incumbent-ha/incumbent/lab"
)

const (
	// marker is in every write, so that it can be looked for on a disk and on the wire.
	marker = "not-for-the-wire"
	// writePatience outlasts a freeze, whose writes are acknowledged late.
	writePatience = 20 * time.Second
	dialPatience  = 500 * time.Millisecond
	// brisk is a pause between writes that takes about half of a guest's processor.
	brisk = 50 * time.Millisecond
)

// store is a service that keeps numbered writes, as a client reaches it on one node.
type store interface {
	add(id int) error
	// list has the text of every write.
	list() ([]string, error)
}

func textOf(id int) string { return fmt.Sprint(marker, "-", id) }

// writer writes to every node all the time, and notes what is acknowledged. Through an
// ingress it would never reach a former holder, whose acknowledgements matter most.
type writer struct {
	c      *cluster
	stores map[string]store
	stop   func()

	mu      sync.Mutex
	next    int
	acks    []ack
	lastErr map[string]error
}

type ack struct {
	id       int
	node     string
	sent, at time.Time
}

func (c *cluster) write(nodes []string, pause time.Duration, open func(node string) store) *writer {
	w := &writer{c: c, stores: map[string]store{}, lastErr: map[string]error{}}
	ctx, cancel := context.WithCancel(c.t.Context())
	w.stop = cancel
	for _, node := range nodes {
		w.stores[node] = open(node)
	}
	for node, s := range w.stores {
		go func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				w.writeOne(node, s)
			}
		}()
	}
	return w
}

func (w *writer) writeOne(node string, s store) {
	w.mu.Lock()
	w.next++
	a := ack{id: w.next, node: node, sent: time.Now()}
	w.mu.Unlock()
	err := s.add(a.id)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.lastErr[node], a.at = err, time.Now(); err == nil {
		w.acks = append(w.acks, a)
	}
}

// since has the acknowledged writes that were sent after a moment.
func (w *writer) since(moment time.Time) []ack {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.acks), func(a ack) bool { return a.sent.Before(moment) })
}

func (w *writer) writersSince(moment time.Time) (nodes []string) {
	for _, a := range w.since(moment) {
		if !slices.Contains(nodes, a.node) {
			nodes = append(nodes, a.node)
		}
	}
	return nodes
}

// awaitWrites waits until a node has acknowledged a few more.
func (w *writer) awaitWrites(node string) {
	w.c.t.Helper()
	began := time.Now()
	w.c.await(node+" to acknowledge writes", func() error {
		if len(slices.DeleteFunc(w.since(began), func(a ack) bool { return a.node != node })) >= 5 {
			return nil
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		return fmt.Errorf("the last answers were %v", w.lastErr)
	})
}

// longestGap is the longest time without an acknowledgement, from a moment until the last one.
func (w *writer) longestGap(from time.Time) (longest time.Duration) {
	for _, a := range w.since(time.Time{}) {
		if a.at.After(from) {
			longest, from = max(longest, a.at.Sub(from)), a.at
		}
	}
	return longest.Round(time.Millisecond)
}

// audit looks on a node for every write that has been acknowledged.
func (w *writer) audit(node string) (acknowledged int, lost []ack) {
	w.c.t.Helper()
	acks, found := w.since(time.Time{}), map[string]bool{}
	w.c.await("the writes on "+node, func() error {
		texts, err := w.stores[node].list()
		for _, text := range texts {
			found[text] = true
		}
		return err
	})
	return len(acks), slices.DeleteFunc(acks, func(a ack) bool { return found[textOf(a.id)] })
}

func (w *writer) findsAll(node string) (acknowledged int) {
	w.c.t.Helper()
	acknowledged, lost := w.audit(node)
	if len(lost) > 0 {
		w.c.t.Fatalf("%s lacks %d of %d acknowledged writes, from %+v to %+v", node, len(lost), acknowledged, lost[0], lost[len(lost)-1])
	}
	return acknowledged
}

// giveUp forgets writes whose loss the user has accepted.
func (w *writer) giveUp(lost []ack) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.acks = slices.DeleteFunc(w.acks, func(a ack) bool { return slices.Contains(lost, a) })
}

// dialer dials from a host. Its connections give up on a peer that has fallen silent.
type dialer struct{ host *lab.Host }

func (d dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialTimeout(network, address, dialPatience)
}

func (d dialer) DialTimeout(network, address string, limit time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	conn, err := d.host.Dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	// A rebooted host resets the connection at the next probe.
	probes := net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: int(writePatience.Seconds())}
	return impatient{conn}, conn.(*net.TCPConn).SetKeepAliveConfig(probes)
}

type impatient struct{ net.Conn }

func (c impatient) Write(data []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(writePatience)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}

// ledger is the test workload's.
type ledger struct {
	client *http.Client
	url    string
}

func (c *cluster) ledgerAt(port int) func(node string) store {
	dial := dialer{c.host("client")}
	client := &http.Client{Transport: &http.Transport{
		DialContext: func(_ context.Context, network, address string) (net.Conn, error) { return dial.Dial(network, address) },
	}}
	return func(node string) store { return ledger{client, fmt.Sprintf("http://%s:%d/ledger", node, port)} }
}

func (l ledger) add(id int) error {
	_, err := answer(l.client.Post(l.url, "text/plain", strings.NewReader(textOf(id))))
	return err
}

func (l ledger) list() ([]string, error) {
	text, err := answer(l.client.Get(l.url))
	return strings.Fields(text), err
}

func answer(response *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(string(text))
	}
	return string(text), err
}

// table is one in PostgreSQL.
type table struct{ *sql.DB }

func (c *cluster) tableOn(node string) store {
	connector, err := pq.NewConnector("host=" + node + " port=5432 user=postgres dbname=postgres sslmode=disable")
	c.must(err)
	connector.Dialer(dialer{c.host("client")})
	return table{sql.OpenDB(connector)}
}

func (t table) add(id int) error {
	_, err := t.Exec(fmt.Sprintf("insert into entries values (%d, %s)", id, pq.QuoteLiteral(textOf(id))))
	return err
}

func (t table) list() (texts []string, err error) {
	err = t.QueryRow("select array_agg(body) from entries").Scan(pq.Array(&texts))
	return texts, err
}
