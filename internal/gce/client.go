// Package gce makes the few Compute Engine calls that a regional disk and a cold
// standby need. It owns their retries and operations, and the read-only checks
// of whether they would work. It does not decide when to make them.
package gce

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	// The wait before a retry doubles from firstRetry to longestRetry.
	firstRetry   = 250 * time.Millisecond
	longestRetry = 16 * time.Second
	// callTimeout ends one try. A wait for an operation may take two minutes by design.
	callTimeout = 20 * time.Second
	waitTimeout = 150 * time.Second
	maxAnswer   = 4 << 20
	// patience is how long a host tries to reach the API before it has begun anything there.
	patience = 30 * time.Second
)

// Client is safe for concurrent use.
type Client struct {
	endpoint string
	tokens   oauth2.TokenSource
	http     *http.Client
	patience time.Duration
}

// New reads the credentials, and contacts nobody.
func New(o config.GCE) (*Client, error) { return newClient(o, computeScope) }

func newClient(o config.GCE, scope string) (*Client, error) {
	tokens, err := login(o.Credentials, scope)
	if err != nil {
		return nil, err
	}
	return &Client{strings.TrimSuffix(o.Endpoint, "/"), tokens, &http.Client{Transport: &oauth2.Transport{Source: tokens}}, patience}, nil
}

// compute is the URL of a path in the Compute Engine API.
func (c *Client) compute(path string) string { return c.endpoint + "/" + path }

// beside is the URL of a path in another of Google's APIs. It follows from the
// endpoint, so that a private one leads to no public one.
func (c *Client) beside(service, path string) string {
	root := strings.TrimSuffix(c.endpoint, "/compute/v1")
	root = strings.Replace(root, "://www.googleapis.com", "://compute.googleapis.com", 1)
	return strings.Replace(root, "://compute", "://"+service, 1) + "/" + path
}

// Error is a refusal of a call, or the failure of an operation.
type Error struct {
	Status          int
	Reason, Message string
}

func (e *Error) Error() string {
	return fmt.Sprintf("Google Cloud answered %d %s: %s", e.Status, e.Reason, e.Message)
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
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted
}

// answered is false for the error of a call that may not have reached the API.
func answered(err error) bool {
	_, is := errors.AsType[*Error](err)
	return is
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

// get gives up on an API that this host cannot reach, since another host may.
func (c *Client) get(ctx context.Context, path string, out any) error {
	heard := time.Now()
	again := func(err error) bool {
		if answered(err) {
			heard = time.Now()
		}
		return worthRetrying(err) && (answered(err) || time.Since(heard) < c.patience)
	}
	return retry(ctx, again, func() error { return c.send(ctx, callTimeout, http.MethodGet, c.compute(path), nil, out) })
}

// send is one try of a call.
func (c *Client) send(ctx context.Context, limit time.Duration, method, url string, in, out any) error {
	var body []byte
	if in != nil {
		var err error
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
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
			// Status is all the reason that some APIs give.
			Status string
			Errors []struct{ Reason string }
		}
	}
	err := &Error{Status: status, Message: http.StatusText(status)}
	if answer.Decode(&body) == nil && body.Error.Message != "" {
		err.Message = body.Error.Message
	}
	if err.Reason = body.Error.Status; len(body.Error.Errors) > 0 {
		err.Reason = body.Error.Errors[0].Reason
	}
	return err
}
