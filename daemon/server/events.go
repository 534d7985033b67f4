package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func events(ctx context.Context, c api.Admin, r *http.Request) (any, error) {
	q := r.URL.Query()
	after, afterErr := number("after", q.Get("after"))
	limit, limitErr := number("limit", q.Get("limit"))
	since, sinceErr := instant("since", q.Get("since"))
	until, untilErr := instant("until", q.Get("until"))
	if err := errors.Join(afterErr, limitErr, sinceErr, untilErr); err != nil {
		return nil, err
	}
	return listed(c.Events(ctx, api.EventQuery{
		Policy: q.Get("policy"), After: uint64(after), Limit: limit, Since: since, Until: until, ByTime: q.Get("byTime") == "true",
	}))
}

// instant reads a parameter, which is the zero time if it is left out.
func instant(name, text string) (time.Time, error) {
	at, err := time.Parse(time.RFC3339, text)
	if text != "" && err != nil {
		return at, api.Errorf(api.CodeInvalid, "%s is %q", name, text).WithRemedy("give a time like 2026-01-31T14:30:00Z")
	}
	return at, nil
}
