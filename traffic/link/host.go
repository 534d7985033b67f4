package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lease"
)

// Host is what a node's roles share: its keys, the members and its budgets.
type Host struct {
	Self lease.NodeID
	Log  *slog.Logger
	// Connections counts the connections of every role.
	Connections *Shares

	limits atomic.Pointer[config.Limits]
	// files is how many descriptors the process may have.
	files    int
	accepted *budget
	identity *cluster.Identity
	server   *tls.Config
	own      string // the IP address at which this node reaches its own link port
	roster   atomic.Pointer[cluster.Roster]

	mu      sync.Mutex
	members map[lease.NodeID]*member
}

// member is this node's state for one entry of the roster.
type member struct {
	// ctx ends, and with it every connection, when the member is removed.
	ctx    context.Context
	remove context.CancelFunc
	client *tls.Config
	// address counts failed dials, and so picks the next address to try.
	address atomic.Uint64
}

// NewHost returns a host with no members, whose link port is at listen.
func NewHost(identity *cluster.Identity, listen string, limits config.Limits, log *slog.Logger) (*Host, error) {
	own, _, err := net.SplitHostPort(listen)
	if err != nil {
		return nil, fmt.Errorf("the address for links: %w", err)
	}
	if own == "" || net.ParseIP(own).IsUnspecified() {
		own = "127.0.0.1"
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, fmt.Errorf("read the limit on open files: %w", err)
	}
	h := &Host{
		Self: identity.ID(), files: int(min(files.Cur, math.MaxInt32)), Log: log,
		accepted: &budget{limit: maxAccepted}, identity: identity, own: own, members: map[lease.NodeID]*member{},
	}
	h.Connections = NewShares(h.Self, "limits.connections", 0)
	h.SetLimits(limits)
	h.roster.Store(&cluster.Roster{})
	h.server = identity.ServerTLS(h.Roster)
	h.server.DynamicRecordSizingDisabled = true
	return h, nil
}

// Limits are those in force.
func (h *Host) Limits() config.Limits { return *h.limits.Load() }

// SetLimits puts limits in force, as far as the limit on open files allows.
func (h *Host) SetLimits(wanted config.Limits) {
	limits := affordable(wanted, h.files)
	if limits.Connections < wanted.Connections {
		h.Log.Warn("the limit on open files allows fewer connections than are configured; raise LimitNOFILE",
			"files", h.files, "connections", limits.Connections)
	}
	h.limits.Store(&limits)
	h.Connections.SetLimit(limits.Connections)
}

// filtered is the most sockets that may be behind the link filter under some limits.
func (h *Host) filtered(limits config.Limits) int {
	return 2*affordable(limits, h.files).Connections + maxAccepted
}

// refusedBy is the error of a client for which another node had no room.
func (h *Host) refusedBy(node lease.NodeID) error {
	refusal := *h.Connections.refusal
	refusal.Node = node
	return &refusal
}

// Roster is the roster in force. It is never nil.
func (h *Host) Roster() *cluster.Roster { return h.roster.Load() }

// SetRoster puts a roster in force, and cuts off the nodes that it leaves out.
func (h *Host) SetRoster(r *cluster.Roster) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.roster.Store(r)
	for id, m := range h.members {
		if _, ok := r.ByID(id); !ok {
			go m.remove()
			delete(h.members, id)
		}
	}
}

func (h *Host) member(id lease.NodeID) (*member, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if m := h.members[id]; m != nil {
		return m, nil
	}
	if _, ok := h.Roster().ByID(id); !ok {
		return nil, cluster.ErrNotMember
	}
	m := &member{client: h.identity.ClientTLS(h.Roster, id)}
	m.client.DynamicRecordSizingDisabled = true
	m.ctx, m.remove = context.WithCancel(context.Background())
	h.members[id] = m
	return m, nil
}

// whileMember calls cut when a node is removed, until stop is called.
func (h *Host) whileMember(id lease.NodeID, cut func()) (stop func() bool) {
	m, err := h.member(id)
	if err != nil {
		cut()
		return func() bool { return false }
	}
	return context.AfterFunc(m.ctx, cut)
}

// keepAlive finds, in time, the connections of a host that has vanished.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 5 * time.Second, Count: 4}

// connect dials a link port and says what for.
func connect(ctx context.Context, address string, hello []byte) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{KeepAliveConfig: keepAlive}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(hello); err != nil {
		Reset(conn)
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// dial connects straight to a member, at the address that last worked.
func (h *Host) dial(ctx context.Context, id lease.NodeID, purpose byte) (w *wire, err error) {
	m, err := h.member(id)
	if err != nil {
		return nil, err
	}
	entry, _ := h.Roster().ByID(id)
	if id == h.Self {
		entry.Addresses = []string{h.own}
	}
	if len(entry.Addresses) == 0 {
		return nil, errors.New("the node has no address")
	}
	n := m.address.Load()
	address := net.JoinHostPort(entry.Addresses[n%uint64(len(entry.Addresses))], strconv.Itoa(entry.LinkPort))
	tcp, err := connect(ctx, address, preamble(purpose))
	if err == nil {
		w, err = h.greet(ctx, id, tcp, tcp)
	}
	if err != nil {
		m.address.CompareAndSwap(n, n+1)
	}
	return w, err
}

// greet is the dialling end's handshake, over tcp or a framing of it.
func (h *Host) greet(ctx context.Context, id lease.NodeID, tcp *net.TCPConn, over net.Conn) (w *wire, err error) {
	defer func() {
		if err != nil {
			Reset(tcp)
		}
	}()
	m, err := h.member(id)
	if err != nil {
		return nil, err
	}
	under := &gatherer{Conn: over}
	w = &wire{Conn: tls.Client(under, m.client), under: under, tcp: tcp}
	w.leg, _ = over.(*callerLeg)
	err = w.HandshakeContext(ctx)
	if bad, ok := errors.AsType[tls.RecordHeaderError](err); ok && string(bad.RecordHeader[:len(magic)]) == magic {
		return nil, versionError(bad.RecordHeader[len(magic)])
	}
	if err != nil {
		return nil, err
	}
	// In TLS 1.3 a client finishes before the server has judged it.
	return w, w.ping()
}

func (w *wire) ping() error {
	kind, abilities, err := w.ask(appendFrame(nil, kindPing, nil))
	w.takesParty = strings.Contains(abilities, takesParty)
	if err == nil && kind != kindPong {
		return errFrame
	}
	return err
}

// admit is the accepting end's handshake.
func (h *Host) admit(tcp *net.TCPConn) (*wire, cluster.Member, error) {
	under := &gatherer{Conn: tcp}
	w := &wire{Conn: tls.Server(under, h.server), under: under, tcp: tcp}
	w.within(dialWithin)
	defer w.within(0)
	if err := w.Handshake(); err != nil {
		return nil, cluster.Member{}, err
	}
	peer, ok := h.Roster().Peer(w.ConnectionState())
	if !ok {
		return nil, peer, cluster.ErrNotMember
	}
	return w, peer, nil
}

// failFast makes the kernel end a connection soon unless its peer answers. It is
// for those on a path that has failed. The others get no such timeout, which
// would also end a connection whose reader is merely slow.
func failFast(tcp *net.TCPConn) {
	_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 3})
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(answerWithin.Milliseconds()))
		})
	}
}
