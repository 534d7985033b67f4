package controller

import (
	"bytes"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

type receiver func(*http.Request) (*http.Response, error)

func (r receiver) RoundTrip(req *http.Request) (*http.Response, error) { return r(req) }

func TestWhichAnswersAreTriedAgain(t *testing.T) {
	for status, want := range map[int]int{204: 1, 302: 1, 404: 1, 408: 2, 429: 2, 503: 2} {
		synctest.Test(t, func(t *testing.T) {
			posts := 0
			hook := webhook{url: "http://127.0.0.1/", log: slog.New(slog.DiscardHandler)}
			hook.transport = receiver(func(*http.Request) (*http.Response, error) {
				if posts++; posts > 1 {
					return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
				}
				return &http.Response{StatusCode: status, Header: http.Header{"Location": {"/other"}}, Body: http.NoBody}, nil
			})
			if !hook.deliver(t.Context(), api.Event{ID: 1}) || posts != want {
				t.Errorf("status %d: %d posts, want %d", status, posts, want)
			}
		})
	}
}

func TestAHungReceiverIsGivenUpAfterADayAndItsURLIsNotLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		hook := webhook{url: "http://127.0.0.1/s3cret", log: slog.New(slog.NewTextHandler(&log, nil))}
		hook.transport = receiver(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, errors.New("hung")
		})
		began := time.Now()
		done := hook.deliver(t.Context(), api.Event{ID: 1})
		if took := time.Since(began); !done || took < giveUpAfter || took > giveUpAfter+maxPause+postTimeout {
			t.Errorf("done is %v after %v", done, took)
		}
		if text := log.String(); strings.Count(text, "\n") != 2 || strings.Contains(text, "s3cret") {
			t.Errorf("the log is\n%s", text)
		}
	})
}
