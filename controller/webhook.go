package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	postTimeout = 10 * time.Second
	firstPause  = 250 * time.Millisecond
	maxPause    = time.Minute
	// giveUpAfter keeps one event that the receiver cannot take from holding up the rest for ever.
	giveUpAfter = 24 * time.Hour
)

// webhook posts each event to a URL. It keeps no queue: the audit log is the queue.
type webhook struct {
	store *store
	// url often holds an API token, so it is never logged.
	url string
	// transport is nil for net/http's default.
	transport http.RoundTripper
	log       *slog.Logger
}

// aim starts a new webhook at the log's end, and one that was set
// before where it left off.
func (h *webhook) aim() error {
	return h.store.commit(func(tx *records.Tx) error {
		if h.url == "" {
			tx.Delete(tableMeta, keyDelivered)
		} else if !tx.Get(tableMeta, keyDelivered, new(uint64)) {
			tx.Put(tableMeta, keyDelivered, number(tx, keyLastEvent))
		}
		return nil
	})
}

// run delivers events in order, each at least once.
func (h *webhook) run(ctx context.Context) {
	for h.url != "" && ctx.Err() == nil {
		var next api.Event
		err := h.store.view(func(tx *records.Tx) {
			for _, next = range records.From[api.Event](tx, tableEvents, eventKey(number(tx, keyDelivered)+1)) {
				break
			}
		})
		if err == nil && next.ID != 0 && h.deliver(ctx, next) {
			err = h.store.commit(func(tx *records.Tx) error {
				tx.Put(tableMeta, keyDelivered, next.ID)
				return nil
			})
			if err == nil {
				continue
			}
		}
		if err != nil {
			h.log.Error("cannot keep track of the webhook's events", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-h.store.written:
		}
	}
}

// deliver posts an event until the receiver takes it, refuses it for good, or
// has failed for a day. It reports false if ctx ended first.
func (h *webhook) deliver(ctx context.Context, e api.Event) bool {
	began := time.Now()
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		again, err := h.post(ctx, e)
		switch {
		case err == nil:
			return true
		case ctx.Err() != nil:
			return false
		case !again || time.Since(began) >= giveUpAfter:
			h.log.Error("the webhook did not take an event, which stays in the audit log", "event", e.ID, "error", err)
			return true
		case pause == firstPause:
			h.log.Warn("the webhook failed, and will be tried again", "event", e.ID, "error", err)
		}
		if !loops.Sleep(ctx, pause) {
			return false
		}
	}
}

func (h *webhook) post(ctx context.Context, e api.Event) (again bool, err error) {
	body, err := json.Marshal(e)
	if err != nil {
		return false, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return false, withoutURL(err)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Incumbent-Event-Id", strconv.FormatUint(e.ID, 10))
	client := http.Client{
		Transport: h.transport,
		Timeout:   postTimeout,
		// Following a redirect would turn the POST into a GET, and lose the event in silence.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if err != nil {
		return true, withoutURL(err)
	}
	defer resp.Body.Close()
	status := resp.StatusCode
	if status/100 == 2 {
		return false, nil
	}
	again = status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
	return again, fmt.Errorf("it answered %d %s", status, http.StatusText(status))
}

func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}
