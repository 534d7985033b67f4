package cluster

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

// The calls on the control port. Each is a POST of JSON over mutual TLS. A
// refusal has status 400 and an api.Error.
const (
	// PathJoin takes a JoinCall to the controller and answers a Bundle.
	PathJoin = "/v1/join"
	// PathReport takes a ReportCall to the controller.
	PathReport = "/v1/report"
	// PathDocuments takes an Index to the controller. It answers a Bundle once
	// there is something newer, or an empty one after PollTime.
	PathDocuments = "/v1/documents"
	// PathRescue takes a Bundle from a restored controller to a node, and
	// answers the node's own documents.
	PathRescue = "/v1/rescue"
)

// PathAPI goes before the path of a call of the public API, which a member
// passes on to the controller: a read, or a tunnel.
const PathAPI = "/api"

const (
	// SigningName is the TLS server name for which a controller shows the signing
	// key in place of its node key. It serves callers whose roster does not name it.
	SigningName = "signing-key.incumbent.invalid"
	// PollTime is the longest that the controller holds a call for documents.
	PollTime = 20 * time.Second
	// MaxMessage bounds every request and answer, in bytes.
	MaxMessage = 32 << 20
	// BundleBudget is the size of bodies at which a bundle takes no more manifests.
	BundleBudget = 4 << 20

	dialTimeout = 2 * time.Second
)

// JoinCall asks for a place on the roster.
type JoinCall struct {
	Version int    `json:"version"`
	Secret  []byte `json:"secret"`
	Member  Member `json:"member"`
	// TokenRoles asks for the roles that the token names, if it names any, in place of Member's.
	TokenRoles bool `json:"tokenRoles,omitempty"`
}

// ReportCall carries a node's report.
type ReportCall struct {
	Version int     `json:"version"`
	Report  *Report `json:"report"`
	// Self is the node as its config describes it. The roster follows its addresses and ports, not its roles.
	Self *Member `json:"self,omitempty"`
	// Roster is sent to a controller that is being restored, and has refused the report without it.
	Roster *Signed `json:"roster,omitempty"`
	// Secrets answers the last Ack's Lacks.
	Secrets []Secret `json:"secrets,omitempty"`
}

// Ack answers a report.
type Ack struct {
	Version int `json:"version"`
	// Lacks are secrets that were set after a restored controller's backup.
	Lacks  []SecretRef `json:"lacks,omitempty"`
	Update UpdateOrder `json:"update,omitzero"`
}

// Caller makes calls on a control port.
type Caller struct{ transport *http.Transport }

// NewCaller returns a caller that never goes through a proxy.
func NewCaller(config *tls.Config) *Caller {
	return &Caller{transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 5 * time.Second,
	}}
}

// Close closes the caller's idle connections.
func (c *Caller) Close() { c.transport.CloseIdleConnections() }

// Call posts a request to host:port and decodes the answer.
func (c *Caller) Call(ctx context.Context, address, path string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+address+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, MaxMessage))
	if err != nil {
		return err
	}
	if resp.StatusCode == http.StatusOK {
		return Decode("answer", data, WireVersion, answer)
	}
	var refusal api.Error
	if json.Unmarshal(data, &refusal) != nil || refusal.Code == "" {
		return fmt.Errorf("%s answered %s", address, resp.Status)
	}
	return &refusal
}

// Pass sends a call of the public API to host:port, on a connection that ends with it.
func (c *Caller) Pass(address string, r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host, r.Host, r.Close = "https", address, "", true
	r.URL.Path, r.URL.RawPath = PathAPI+r.URL.Path, PathAPI+r.URL.EscapedPath()
	return c.transport.RoundTrip(r)
}

// ReadCall decodes a request of at most limit bytes.
func ReadCall(r *http.Request, limit int64, v any) error {
	data, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, limit))
	if err == nil {
		err = Decode("request", data, WireVersion, v)
	}
	if err != nil && api.CodeOf(err) == "" {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	return err
}

// Handle turns a function into the server's side of a call.
func Handle(call func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer, err := call(r)
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			refusal, ok := errors.AsType[*api.Error](err)
			if !ok {
				refusal = api.Errorf(api.CodeInternal, "%v", err)
			}
			answer = refusal
			w.WriteHeader(http.StatusBadRequest)
		}
		// A failed write means that the caller has gone, and it will call again.
		_ = json.NewEncoder(w).Encode(answer)
	}
}
