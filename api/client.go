package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"syscall"
	"time"
)

// DefaultSocket is where a daemon serves the API on its own host.
const DefaultSocket = "/run/incumbent/api.sock"

// maxResponse leaves room for the largest backup in base64.
const maxResponse = 2 * MaxBackupSize

// anyDaemon is the base of a URL whose host does not matter.
const anyDaemon = "http://incumbent"

// Client calls a daemon, and is an [Admin]. A refusal, and a failure to reach it, is an *Error.
//
// A call that meets a change of leader, or whose connection breaks, is sent again for up to 15 s, and a change
// is still made only once. If the client gives up on one that may have been made, the code is [CodeOutcomeUnknown].
// Init, Join, Restore and Rebuild are sent once.
type Client struct {
	http *http.Client
	base string
	// socket is empty for a daemon that is reached over TCP.
	socket string
}

// NewClient returns a client of the daemon behind a Unix socket.
func NewClient(socket string) *Client {
	return resending(&Client{base: anyDaemon, socket: socket, http: httpClient(&http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	})})
}

// NewClientOver returns a client of the daemon to which a transport leads. It sends each call once.
func NewClientOver(transport http.RoundTripper) *Client {
	return &Client{base: anyDaemon, http: httpClient(transport)}
}

// WithToken returns a client that has an API token. On a node that is not the
// controller, that is what lets a call through the socket change things. The
// node never sees it. An API token of an earlier release needs [Client.WithCredentials].
func (c *Client) WithToken(token string) *Client { return c.WithCredentials(Credentials{Token: token}) }

// WithCredentials is WithToken, and knows the controller by the credentials' certificate. Their servers are not used.
func (c *Client) WithCredentials(credentials Credentials) *Client {
	if s, ok := c.http.Transport.(*resender); ok {
		var daemons []*Client
		for _, d := range s.daemons {
			daemons = append(daemons, d.WithCredentials(credentials))
		}
		return resending(daemons...)
	}
	transport, roots := c.bare(), credentials.roots()
	// With no way to know the controller, the API token is of no use, and the socket needs none.
	useless := c.socket != "" && roots == nil && !namesRoot(credentials.Token)
	if credentials.Token != "" && !useless {
		transport = newTunnels(transport, c.base, credentials.Token, roots)
	}
	return &Client{base: c.base, socket: c.socket, http: httpClient(transport)}
}

// bare is the transport of a client of one daemon, without its API token.
func (c *Client) bare() http.RoundTripper {
	if t, ok := c.http.Transport.(*tunnels); ok {
		return t.outer
	}
	return c.http.Transport
}

// CredentialsVersion is the newest format of Credentials that this release reads.
const CredentialsVersion = 1

// Credentials are all that a client needs to reach the API over TCP.
type Credentials struct {
	Version int    `json:"version"`
	Server  string `json:"server"`
	// Servers are tried when Server cannot be reached, or has no leader.
	Servers []string `json:"servers,omitempty"`
	Token   string   `json:"token"`
	// Certificate is the cluster's root, in PEM. No other is trusted.
	Certificate string `json:"certificate"`
}

// roots is nil if the credentials have no certificate.
func (c Credentials) roots() *x509.CertPool {
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM([]byte(c.Certificate)) {
		return roots
	}
	return nil
}

// NewRemoteClient returns a client of the API over TCP, at whichever of the credentials' servers works.
func NewRemoteClient(c Credentials) (*Client, error) {
	if c.Version > CredentialsVersion {
		return nil, Errorf(CodeNewerVersion, "the credentials have version %d, and this release reads up to %d",
			c.Version, CredentialsVersion).WithRemedy("upgrade incumbent")
	}
	var daemons []*Client
	for _, server := range append([]string{c.Server}, c.Servers...) {
		d, err := c.clientOf(server)
		if err != nil {
			return nil, err
		}
		daemons = append(daemons, d)
	}
	return resending(daemons...), nil
}

func (c Credentials) clientOf(server string) (*Client, error) {
	const remake = "make new ones with `incumbent api-token create` on a controller's host"
	u, err := url.Parse(server)
	if err != nil || u.Host == "" || (u.Scheme != "https" && u.Scheme != "http") {
		return nil, Errorf(CodeInvalid, "%q is not a server's URL", server).WithRemedy("write it like https://192.0.2.7:7443")
	}
	addr, _ := netip.ParseAddr(u.Hostname())
	switch {
	case u.Scheme == "http" && !addr.IsLoopback() && u.Hostname() != "localhost":
		return nil, Errorf(CodeInvalid, "the API token would reach %s in the clear", u.Host).WithRemedy("use https")
	case u.Scheme == "https" && c.roots() == nil:
		return nil, Errorf(CodeInvalid, "the credentials lack the cluster's certificate").WithRemedy(remake)
	case c.Token == "":
		return nil, Errorf(CodeInvalid, "the credentials lack a token").WithRemedy(remake)
	}
	remote := &Client{base: strings.TrimSuffix(server, "/"), http: httpClient(&http.Transport{
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		TLSClientConfig:     &tls.Config{RootCAs: c.roots(), MinVersion: tls.VersionTLS13, VerifyConnection: refuseEndless},
	})}
	return remote.WithCredentials(c), nil
}

func httpClient(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error {
		return http.ErrUseLastResponse
	}}
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// ErrorResponse is the body of every answer but a success.
type ErrorResponse struct {
	Error *Error `json:"error"`
}

func call[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	return send[T](ctx, c, method, path, "application/json", bytes.NewReader(body))
}

func send[T any](ctx context.Context, c *Client, method, path, contentType string, body io.Reader) (T, error) {
	var out T
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, body)
	if err != nil {
		return out, err
	}
	req.Header.Set("Content-Type", contentType)
	if file, ok := body.(*io.SectionReader); ok {
		from, _ := file.Seek(0, io.SeekCurrent) // This cannot fail.
		req.GetBody = func() (io.ReadCloser, error) {
			return io.NopCloser(io.NewSectionReader(file, from, file.Size()-from)), nil
		}
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return out, c.unreachable(ctx, err)
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxResponse))
	if err != nil {
		return out, c.unreachable(ctx, err)
	}
	var refusal ErrorResponse
	switch {
	case resp.StatusCode == http.StatusOK && json.Unmarshal(data, &out) == nil:
		return out, nil
	case json.Unmarshal(data, &refusal) == nil && refusal.Error != nil:
		return out, refusal.Error
	}
	return out, notOurAnswer(resp)
}

func notOurAnswer(resp *http.Response) error {
	return Errorf(CodeInternal, "the answer (%s) is not one of Incumbent's API", resp.Status).
		WithRemedy("check the address, and compare releases with `incumbent version`")
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return c.refusalFor(err)
}

// refusalFor says why a call got no answer.
func (c *Client) refusalFor(err error) *Error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		err = u.Err
	}
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
	switch refusal, refused := errors.AsType[*Error](err); {
	case refused:
		return refusal
	case invalid.Reason == x509.Expired:
		return Errorf(CodeCertificateExpiring, "the certificate of %q is out of date: %s", invalid.Cert.Subject.CommonName, invalid.Detail).
			WithRemedy("check the clocks here and on the controller, and that the node reaches the controller")
	case untrusted:
		return Errorf(CodeWrongCluster, "%s is not the cluster that these credentials are for", c.base).
			WithRemedy("check the server's address")
	case c.socket == "":
		return Errorf(CodeDaemonUnreachable, "cannot reach %s: %v", c.base, err).
			WithRemedy("check the address, and `api.listen` in that node's config.yaml")
	case errors.Is(err, fs.ErrPermission):
		return Errorf(CodeForbidden, "only root may use %s", c.socket).WithRemedy("run the command with sudo")
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return Errorf(CodeDaemonUnreachable, "no daemon is listening on %s", c.socket).
			WithRemedy("start it with `systemctl start incumbentd`; if it does not stay up, `journalctl -u incumbentd` says why; " +
				"on a host that is no node, give --credentials")
	}
	return Errorf(CodeDaemonUnreachable, "the daemon did not answer: %v", err).
		WithRemedy("see `journalctl -u incumbentd`")
}

// Proxy passes requests on to the daemon with all of the client's rights. Its caller decides whose.
func (c *Client) Proxy() http.Handler {
	base, _ := url.Parse(c.base) // checked as the client was made
	return &httputil.ReverseProxy{
		Transport: c.http.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(base)
			r.Out.Header = http.Header{"Accept": r.In.Header["Accept"]}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			refusal, _ := errors.AsType[*Error](c.unreachable(r.Context(), err))
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusBadGateway)
			_ = json.NewEncoder(w).Encode(ErrorResponse{Error: refusal})
		},
	}
}
