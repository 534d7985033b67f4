package server

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// authority is a cluster's root.
type authority struct {
	root *x509.Certificate
	key  ed25519.PrivateKey
}

func newAuthority() authority {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "root"}, NotAfter: cluster.NoExpiry, IsCA: true, BasicConstraintsValid: true}
	return authority{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, public, key)))), key}
}

func (a authority) pem() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Raw}))
}

func (a authority) sign(template *x509.Certificate) *tls.Certificate {
	public, key, _ := ed25519.GenerateKey(nil)
	return &tls.Certificate{Certificate: [][]byte{must(x509.CreateCertificate(rand.Reader, template, a.root, public, a.key)), a.root.Raw}, PrivateKey: key}
}

func memberTemplate(now time.Time) *x509.Certificate {
	return cluster.CertificateFor(cluster.Member{Name: "n2"}, now)
}

func controllerTemplate(now time.Time) *x509.Certificate {
	template := cluster.CertificateFor(cluster.Member{Name: "ctl"}, now)
	template.Subject.OrganizationalUnit = []string{api.ControllerUnit}
	return template
}

// tap keeps all that a listener's connections read and write.
type tap struct {
	net.Listener
	mu   sync.Mutex
	seen bytes.Buffer
}

type tapped struct {
	net.Conn
	tap *tap
}

func (l *tap) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return tapped{conn, l}, err
}

func (l *tap) note(p []byte) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen.Write(p)
	return l.seen.String()
}

func (c tapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.tap.note(p[:n])
	return n, err
}

func (c tapped) Write(p []byte) (int, error) {
	c.tap.note(p)
	return c.Conn.Write(p)
}

func tappedSocket(t *testing.T, f *fake) (string, *tap) {
	path := socketPath(t)
	wire := &tap{Listener: must(ListenSocket(path))}
	run(t, func(ctx context.Context) error { return newServer(f).ServeSocket(ctx, wire) })
	return path, wire
}

// linkTo is an uplink to a handler, over a real connection.
func linkTo(t *testing.T, h http.Handler) http.RoundTripper {
	far := httptest.NewServer(h)
	t.Cleanup(far.Close)
	return &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", far.Listener.Addr().String())
	}}
}

func overTLS(t *testing.T, f *fake, root authority, token string) *api.Client {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	run(t, func(ctx context.Context) error { return newServer(f).ServeTCP(ctx, l, true) })
	c := must(api.NewRemoteClient(api.Credentials{Server: "https://" + l.Addr().String(), Token: token, Certificate: root.pem()}))
	t.Cleanup(c.Close)
	return c
}

// pair is a member that is no candidate, and the controller that it reaches.
func pair(t *testing.T) (node, controller *fake, root authority) {
	node, controller, root = newFake(2), busyFake(), newAuthority()
	node.certificate, controller.certificate = root.sign(memberTemplate(time.Now())), root.sign(controllerTemplate(time.Now()))
	node.link, node.bystander = linkTo(t, newServer(controller).Passed()), true
	return node, controller, root
}

func TestAMemberCarriesAnAdminsCallsAndSeesNothingOfThem(t *testing.T) {
	node, controller, root := pair(t)
	token, ctx := api.NewToken(root.root.Raw), t.Context()
	node.admin, controller.admin = token, token
	path, wire := tappedSocket(t, node)
	for _, c := range []*api.Client{api.NewClient(path).WithToken(token), overTLS(t, node, root, token)} {
		controller.take()
		must(c.Stop(ctx, "payroll"))
		must(c.Events(ctx, api.EventQuery{Policy: "payroll"}))
		if _, err := c.SetSecret(ctx, "s", []byte("value")); api.CodeOf(err) != api.CodeForbidden {
			t.Errorf("a secret through a member: %v", err)
		}
		if calls := controller.take(); calls != "Stop payroll; Events payroll 0 0 0s false" {
			t.Errorf("the controller was asked %q", calls)
		}
		if logs := must(c.Logs(ctx, api.LogQuery{Policy: "web", Node: "n3"})); logs[0].Text != "100 lines of web on 3" {
			t.Errorf("got %+v", logs)
		}
		if o := must(c.Overview(ctx)); o.Node != "n2" || o.ReadOnly != nil {
			t.Errorf("the page is that of %s, and read-only for %v", o.Node, o.ReadOnly)
		}
		c.Close()
	}
	seen := wire.note(nil)
	for _, hidden := range []string{token, "Bearer", "payroll", "lines of web"} {
		if strings.Contains(seen, hidden) || !strings.Contains(seen, api.TunnelToController) {
			t.Errorf("the member saw %q in %q", hidden, seen)
		}
	}
	if _, err := api.NewClient(path).Logs(ctx, api.LogQuery{Policy: "web", Node: "n3"}); api.CodeOf(err) != api.CodeNotController {
		t.Errorf("with no token, the logs gave %v", err)
	}

	// The member says again all that it was told in a change. On a socket of its own, no earlier connection's last bytes mix in.
	path, wire = tappedSocket(t, node)
	must(api.NewClient(path).WithToken(token).Stop(ctx, "payroll"))
	controller.take()
	_, recorded, _ := strings.Cut(wire.note(nil), api.TunnelProtocol+"\r\n\r\n\x16")
	again := must(api.OpenTunnel(ctx, node.link, "http://incumbent"+api.TunnelToController))
	defer again.Close()
	must(again.Write([]byte("\x16" + recorded)))
	_, _ = new(bytes.Buffer).ReadFrom(again) // until the controller hangs up
	if calls := controller.take(); calls != "" || recorded == "" {
		t.Errorf("a replay of %d bytes made the calls %q", len(recorded), calls)
	}
}

func TestTheTokenGoesOnlyToTheControllersCertificate(t *testing.T) {
	root, now := newAuthority(), time.Now()
	for want, certificate := range map[api.Code]*tls.Certificate{
		"":                          root.sign(controllerTemplate(now.Add(-89 * 24 * time.Hour))),
		api.CodeNotController:       root.sign(cluster.CertificateFor(cluster.Member{Name: "ctl"}, now)),
		api.CodeWrongCluster:        newAuthority().sign(controllerTemplate(now)),
		api.CodeCertificateExpiring: root.sign(controllerTemplate(now.Add(-91 * 24 * time.Hour))),
	} {
		far := newFake(1)
		far.certificate, far.admin = certificate, api.NewToken(root.root.Raw)
		socket := overSocket(t, far)
		for _, c := range []*api.Client{socket.WithToken(far.admin), socket.WithCredentials(api.Credentials{Token: "root", Certificate: root.pem()})} {
			_, err := c.Stop(t.Context(), "web")
			if calls := far.take(); api.CodeOf(err) != want || (err == nil) != (want == "") || (calls != "") != (want == "") {
				t.Errorf("got %v after the calls %q, want %q", err, calls, want)
			}
		}
	}
}

func TestAMemberAnswersATokensKeyWithTheControllerDown(t *testing.T) {
	node, _, root := pair(t)
	node.link, node.bystander = nil, false
	for token, want := range map[string][3]api.Code{
		"root":   {"", "", api.CodeControllerUnreachable},
		"reader": {"", api.CodeForbidden, api.CodeControllerUnreachable},
		"wrong":  {api.CodeUnauthorized, api.CodeUnauthorized, api.CodeControllerUnreachable},
	} {
		c := overTLS(t, node, root, token)
		_, status := c.Nodes(t.Context())
		_, logs := c.Logs(t.Context(), api.LogQuery{Policy: "web", Node: "n3"})
		_, change := c.Stop(t.Context(), "web")
		if got := [3]api.Code{api.CodeOf(status), api.CodeOf(logs), api.CodeOf(change)}; got != want {
			t.Errorf("token %s: %v; %v; %v", token, status, logs, change)
		}
	}
}

func TestATunnelGivesNoMoreThanItsToken(t *testing.T) {
	node, controller, root := pair(t)
	for token, want := range map[string]api.Code{"reader": api.CodeForbidden, "revoked": api.CodeUnauthorized, "wrong": api.CodeUnauthorized} {
		for _, f := range []*fake{node, controller} {
			c := overTLS(t, f, root, token)
			_, logs := c.Logs(t.Context(), api.LogQuery{Policy: "web", Node: "n3"})
			if _, err := c.Stop(t.Context(), "web"); api.CodeOf(err) != want || api.CodeOf(logs) != want || controller.take() != "" {
				t.Errorf("token %s on node %d: %v; %v", token, f.self, err, logs)
			}
		}
	}
}

func TestTheClientNamesAnEarlierRelease(t *testing.T) {
	node, _, root := pair(t)
	node.link = linkTo(t, newServer(newFake(1)).handler(newServer(newFake(1)).authorize))
	if _, err := overTLS(t, node, root, "root").Stop(t.Context(), "web"); api.CodeOf(err) != api.CodeDaemonOutdated {
		t.Errorf("a controller with no tunnels: %v", err)
	}
	removed, endless := newFake(2), memberTemplate(time.Now())
	endless.NotBefore, endless.NotAfter = time.Unix(0, 0), cluster.NoExpiry
	removed.certificate = root.sign(endless)
	if _, err := overTLS(t, removed, root, "reader").Nodes(t.Context()); api.CodeOf(err) != api.CodeDaemonOutdated {
		t.Errorf("a certificate that never expires: %v", err)
	}
}
