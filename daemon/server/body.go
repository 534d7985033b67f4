package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/jsoncost"
)

// The bounds on a request's body. Bytes take a third more in base64.
const (
	maxBody        = 8 << 20
	maxRestoreBody = api.MaxBackupSize/3*4 + 1<<20
	// maxDecoded bounds the memory that a body's lists and maps take.
	maxDecoded = 64 << 20
)

// The memory that the calls under way share. A call takes from bodyRoom first, so no two wait for each other.
var (
	bodyRoom    = newRoom(4 * maxBody)
	decodedRoom = newRoom(maxDecoded)
)

const (
	// smallCall takes no room, so that a move or a stop never waits for a large apply. The limits on connections bound these.
	smallCall = 128 << 10
	roomWait  = time.Minute
)

// room is an amount of memory, in bytes.
type room struct {
	size int64
	free *semaphore.Weighted
}

func newRoom(size int64) room { return room{size, semaphore.NewWeighted(size)} }

// take waits until n bytes are free, or for the whole room if that is smaller.
func (m room) take(ctx context.Context, n int64) (release func(), err error) {
	if n <= smallCall {
		return func() {}, nil
	}
	n = min(n, m.size)
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	if m.free.Acquire(ctx, n) != nil {
		return nil, api.Errorf(api.CodeRateLimited, "other large requests are still under way").WithRemedy("try again when they have ended")
	}
	return func() { m.free.Release(n) }, nil
}

// withBody decodes a request only once it knows what that takes, and has room for it.
// It refuses unknown fields, so that a newer client's setting is never dropped in silence.
func withBody[In, Out any](limit int64, call func(context.Context, In) (Out, error)) handler {
	return func(r *http.Request) (any, error) {
		body, release, err := readBody(r, limit)
		if err != nil {
			return nil, err
		}
		defer release()
		var in In
		if len(bytes.TrimSpace(body)) == 0 {
			return call(r.Context(), in)
		}
		cost, err := jsoncost.Of(body, &in)
		if err != nil {
			return nil, unreadable(err)
		}
		if cost > maxDecoded {
			return nil, api.Errorf(api.CodeInvalid, "the request's lists and maps would take more than the limit of %d MiB of memory", maxDecoded>>20).
				WithRemedy("send fewer entries at once")
		}
		releaseDecoded, err := decodedRoom.take(r.Context(), cost)
		if err != nil {
			return nil, err
		}
		defer releaseDecoded()
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return nil, unreadable(err)
		}
		return call(r.Context(), in)
	}
}

// readBody takes room for a body that proves not to be small, before it reads the rest.
func readBody(r *http.Request, limit int64) (body []byte, release func(), err error) {
	var text bytes.Buffer
	from := http.MaxBytesReader(nil, r.Body, limit)
	size, err := text.ReadFrom(io.LimitReader(from, smallCall+1))
	if err != nil {
		return nil, nil, unreadable(err)
	}
	if size > smallCall {
		if size = limit; r.ContentLength > 0 {
			size = min(r.ContentLength, limit)
		}
	}
	if release, err = bodyRoom.take(r.Context(), size); err != nil {
		return nil, nil, err
	}
	text.Grow(max(0, int(size)-text.Len()) + bytes.MinRead)
	if _, err := text.ReadFrom(from); err != nil {
		release()
		return nil, nil, unreadable(err)
	}
	return text.Bytes(), release, nil
}

func unreadable(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return api.Errorf(api.CodeInvalid, "the request is larger than %d MiB", tooLarge.Limit>>20).WithRemedy("send less at once")
	}
	return api.Errorf(api.CodeInvalid, "Incumbent %s cannot read the request: %v", api.Version, err).
		WithRemedy("check it, and compare releases with `incumbent version`")
}
