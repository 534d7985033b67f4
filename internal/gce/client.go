// Package gce makes the few Compute Engine calls that a regional disk and a cold
// standby need. It owns their retries and operations, and decides nothing.
package gce

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// metadata is the credentials that stand for the VM's own service account.
const metadata = "metadata"

const (
	scope = "https://www.googleapis.com/auth/compute"
	// The wait before a retry doubles from firstRetry to longestRetry.
	firstRetry   = 250 * time.Millisecond
	longestRetry = 16 * time.Second
	// callTimeout ends one try. A wait for an operation may take two minutes by design.
	callTimeout = 20 * time.Second
	waitTimeout = 150 * time.Second
	maxAnswer   = 4 << 20
)

// Client is safe for concurrent use.
type Client struct {
	endpoint string
	http     *http.Client
}

// New reads the credentials, and contacts nobody.
func New(o config.GCE) (*Client, error) {
	ctx := context.WithValue(context.Background(), oauth2.HTTPClient, &http.Client{Timeout: callTimeout})
	var tokens oauth2.TokenSource
	switch o.Credentials {
	case "":
		return nil, errors.New("this node has no login for Compute Engine; set `gce.credentials` in its config")
	case metadata:
		tokens = google.ComputeTokenSource("")
	default:
		key, err := os.ReadFile(o.Credentials)
		if err != nil {
			return nil, fmt.Errorf("read `gce.credentials`: %w", err)
		}
		account, err := google.JWTConfigFromJSON(bytes.TrimPrefix(key, []byte("\xef\xbb\xbf")), scope)
		if err != nil {
			return nil, fmt.Errorf("%s is not a service account's JSON key: %w", o.Credentials, err)
		}
		tokens = account.TokenSource(ctx)
	}
	return &Client{strings.TrimSuffix(o.Endpoint, "/"), &http.Client{Transport: &oauth2.Transport{Source: tokens}}}, nil
}

// Error is a refusal of a call, or the failure of an operation.
type Error struct {
	Status          int
	Reason, Message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("Compute Engine answered %d %s: %s", e.Status, e.Reason, e.Message)
}

// passing are the reasons that go away by themselves. Rate limits come as 403,
// and a resource that another operation is using as 400.
var passing = []string{
	"rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady",
	"RESOURCE_NOT_READY", "RESOURCE_OPERATION_RATE_EXCEEDED", "INTERNAL_ERROR",
}

func worthRetrying(err error) bool {
	busy := func(status int) bool {
		return status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return busy(refusal.Status) || slices.Contains(passing, refusal.Reason)
	}
	if login, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return busy(login.Response.StatusCode)
	}
	return true
}

// retry calls try until it succeeds, fails for good, or ctx ends.
func retry(ctx context.Context, again func(error) bool, try func() error) error {
	var last error
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		err := try()
		if err == nil || (ctx.Err() == nil && !again(err)) {
			return err
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if !loops.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return fmt.Errorf("%w; the last try: %v", context.Cause(ctx), last)
		}
	}
}

func (c *Client) call(ctx context.Context, limit time.Duration, method, path string, out any) error {
	return retry(ctx, worthRetrying, func() error { return c.send(ctx, limit, method, path, nil, out) })
}

// send is one try of a call.
func (c *Client) send(ctx context.Context, limit time.Duration, method, path string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint+"/"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := json.NewDecoder(io.LimitReader(response.Body, maxAnswer))
	if response.StatusCode != http.StatusOK {
		return refusal(response.StatusCode, answer)
	}
	return answer.Decode(out)
}

func refusal(status int, answer *json.Decoder) error {
	var body struct {
		Error struct {
			Message string
			Errors  []struct{ Reason string }
		}
	}
	err := &Error{Status: status, Message: http.StatusText(status)}
	if answer.Decode(&body) == nil && body.Error.Message != "" {
		err.Message = body.Error.Message
	}
	if len(body.Error.Errors) > 0 {
		err.Reason = body.Error.Errors[0].Reason
	}
	return err
}
