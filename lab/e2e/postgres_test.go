package e2e

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lib/pq"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestPostgreSQLKeepsEveryAcknowledgedRow(t *testing.T) {
	labtest.Require(t)
	bin := labtest.PostgresPrograms(t)
	archive, data := labtest.PostgresArchive(t, bin, ""), labtest.PostgresData(t, bin)
	c := start(t, lab.Standard(lab.Containerd, lab.Docker)...)
	disk := c.san(256 << 20)
	disk.run("mkfs.ext4", "-q", "-d", data)
	c.must(c.Load(c.ctx(), archive))
	c.apply(fmt.Sprintf("name: db\nimage: %s\ncandidates: [n1, n2]\nwitness: edge\nroutes: [{listen: 5432}]\nstopTimeout: 1s\n%s\n",
		labtest.PostgresImage, disk.volume("path: /data", "check: {interval: 100ms}")))
	holder := c.awaitSettled("db").Lease.Holders[0]
	rows := c.insertRows()

	for _, fault := range c.tenFaults(disk) {
		old, began := holder, time.Now()
		mend := fault.cause(old.HolderNodeID)
		holder = c.awaitStatus("edge", "db", "a takeover after "+fault.name, func(s api.PolicyStatus) bool {
			return s.State == api.StateServing && len(s.Lease.Holders) == 1 && s.Lease.Holders[0].HolderNodeID != old.HolderNodeID
		}).Lease.Holders[0]
		rows.awaitMore()
		t.Logf("%s on %s: rows are acknowledged again after %v", fault.name, old.HolderNodeID, time.Since(began).Round(time.Millisecond))
		if mend != nil {
			c.must(mend())
		}
		c.awaitUnmounted(old.HolderNodeID, "db")
	}

	rows.areAllThere(bin)
}

// areAllThere ends the inserts, looks for every acknowledged row, and checks the database.
func (r *inserts) areAllThere(bin string) {
	c, t, acknowledged := r.c, r.c.t, r.stop()
	var found int
	c.must(r.db.QueryRowContext(c.ctx(), "select count(*) from entries where id = any($1) and body = repeat(md5(id::text), 8)", pq.Array(acknowledged)).Scan(&found))
	if t.Logf("%d rows were acknowledged", len(acknowledged)); found != len(acknowledged) {
		t.Errorf("only %d are there", found)
	}
	c.run("client", filepath.Join(bin, "pg_amcheck"), "--host", "edge", "--username", "postgres", "--install-missing", "--heapallindexed", "--parent-check", "postgres")
}

type holderFault struct {
	name  string
	cause func(node string) (mend func() error)
}

// tenFaults has the holder alternate between the runtimes.
func (c *cluster) tenFaults(disk *san) []holderFault {
	powerCut := holderFault{"a power cut", func(node string) func() error {
		disk.cutPower(node)
		return func() error { return c.host(node).Boot(c.ctx()) }
	}}
	crash := holderFault{"a crash", func(node string) func() error {
		c.must(os.WriteFile(c.host(node).LivePath("/sys/fs/cgroup/incumbent.slice/incumbent-db.slice/cgroup.kill"), []byte("1"), 0))
		return nil
	}}
	diskLoss := holderFault{"a lost disk", func(node string) func() error {
		disk.fail(node)
		return nil
	}}
	return []holderFault{
		powerCut,
		{"a move", func(node string) func() error {
			c.incumbent("move", "db", "--to", c.runners(node)[0])
			return nil
		}},
		{"an isolation", func(node string) func() error {
			c.must(c.host(node).Isolate())
			return c.host(node).Heal
		}},
		crash,
		{"a freeze", func(node string) func() error {
			c.must(c.host(node).Freeze())
			return c.host(node).Thaw
		}},
		powerCut,
		diskLoss,
		{"a hung daemon", func(node string) func() error {
			c.signal(node, syscall.SIGSTOP, lab.ServiceDaemon)
			return func() error { return c.host(node).Signal(lab.ServiceDaemon, syscall.SIGCONT) }
		}},
		{"a shutdown", func(node string) func() error {
			c.signal(node, syscall.SIGUSR1, lab.ServiceDaemon)
			return func() error { return c.host(node).RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGTERM) }
		}},
		diskLoss,
	}
}

// inserts is a client that adds rows through the ingress, and notes each that is acknowledged.
type inserts struct {
	c    *cluster
	db   *sql.DB
	stop func() []int64

	mu           sync.Mutex
	acknowledged []int64
	lastErr      error
}

// hostDialer dials from a host. Its connections end, so that none can hang a test.
type hostDialer struct{ *lab.Host }

func (d hostDialer) Dial(network, address string) (net.Conn, error) {
	return d.DialTimeout(network, address, labtest.Patience)
}

func (d hostDialer) DialTimeout(network, address string, limit time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	conn, err := d.Host.Dial(ctx, network, address)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(2 * labtest.Patience))
	}
	return conn, err
}

func (c *cluster) insertRows() *inserts {
	c.t.Helper()
	connector, err := pq.NewConnector("host=edge port=5432 user=postgres dbname=postgres sslmode=disable")
	c.must(err)
	connector.Dialer(hostDialer{c.host("client")})
	rows := &inserts{c: c, db: sql.OpenDB(connector)}
	c.t.Cleanup(func() { _ = rows.db.Close() })
	labtest.Await(c.t, "a table", func() error {
		_, err := rows.db.Exec("create table if not exists entries (id bigint primary key, body text unique)")
		return err
	})
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for id := int64(1); ctx.Err() == nil; id++ {
			_, err := rows.db.Exec("insert into entries values ($1::bigint, repeat(md5($1::bigint::text), 8))", id)
			rows.mu.Lock()
			if rows.lastErr = err; err == nil {
				rows.acknowledged = append(rows.acknowledged, id)
			}
			rows.mu.Unlock()
			if err != nil {
				time.Sleep(30 * time.Millisecond)
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
	rows.stop = func() []int64 {
		cancel()
		running.Wait()
		return rows.acknowledged
	}
	rows.awaitMore()
	return rows
}

func (r *inserts) awaitMore() {
	r.c.t.Helper()
	r.mu.Lock()
	wanted := len(r.acknowledged) + 20
	r.mu.Unlock()
	labtest.Await(r.c.t, "rows to be acknowledged", func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.acknowledged) < wanted {
			return fmt.Errorf("the last insert gave %v", r.lastErr)
		}
		return nil
	})
}
