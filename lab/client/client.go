// Package client sends steady requests to the test workload and says what a
// user would have seen. It knows nothing of leases.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/lab/testapp"
)

// maxInFlight bounds the requests that an outage can pile up.
const maxInFlight = 512

// Who asks the workload at the URL which copy it is.
func Who(client *http.Client, url string) (testapp.Identity, error) {
	var who testapp.Identity
	response, err := client.Get(url)
	if err != nil {
		return who, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return who, fmt.Errorf("%s: %s", url, response.Status)
	}
	return who, json.NewDecoder(response.Body).Decode(&who)
}

// Result is one request.
type Result struct {
	Sent, Ended time.Time
	From        testapp.Identity
	Err         error
}

// Load is requests that are sent at a fixed pace, whether or not earlier ones
// were answered.
type Load struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	results Results
}

// Start sends a request at each interval until Stop or the context's end.
func Start(ctx context.Context, client *http.Client, url string, interval time.Duration) *Load {
	ctx, stop := context.WithCancel(ctx)
	l := &Load{stop: stop}
	inFlight := make(chan struct{}, maxInFlight)
	l.running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			inFlight <- struct{}{}
			l.running.Go(func() {
				l.request(client, url)
				<-inFlight
			})
		}
	})
	return l
}

func (l *Load) request(client *http.Client, url string) {
	result := Result{Sent: time.Now()}
	result.From, result.Err = Who(client, url)
	l.mu.Lock()
	defer l.mu.Unlock()
	result.Ended = time.Now()
	l.results = append(l.results, result)
}

// Results returns the requests that have ended so far.
func (l *Load) Results() Results {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.results)
}

// Stop waits for the requests in flight and returns them all.
func (l *Load) Stop() Results {
	l.stop()
	l.running.Wait()
	return l.Results()
}

// Results are requests in the order in which they ended.
type Results []Result

// Where keeps the requests that match.
func (rs Results) Where(match func(Result) bool) Results {
	return slices.DeleteFunc(slices.Clone(rs), func(r Result) bool { return !match(r) })
}

// Failed keeps the requests that got no answer.
func (rs Results) Failed() Results { return rs.Where(func(r Result) bool { return r.Err != nil }) }

// Answered keeps the others.
func (rs Results) Answered() Results { return rs.Where(func(r Result) bool { return r.Err == nil }) }

// From keeps the requests that a node's copy answered.
func (rs Results) From(node string) Results {
	return rs.Answered().Where(func(r Result) bool { return r.From.Node == node })
}

// Since keeps the requests that were sent after the moment.
func (rs Results) Since(moment time.Time) Results {
	return rs.Where(func(r Result) bool { return r.Sent.After(moment) })
}

// Check is an error if a request failed, or if there was none.
func (rs Results) Check() error {
	if len(rs) == 0 {
		return errors.New("no request has ended")
	}
	if failed := rs.Failed(); len(failed) > 0 {
		return fmt.Errorf("%v; the first failure was sent at %s: %w", rs, failed[0].Sent.Format("15:04:05.000"), failed[0].Err)
	}
	return nil
}

// Outage is the longest time without an answer, from the first request's end to the last's.
func (rs Results) Outage() time.Duration {
	if len(rs) == 0 {
		return 0
	}
	var longest time.Duration
	last := rs[0].Ended
	for _, r := range rs {
		longest = max(longest, r.Ended.Sub(last))
		if r.Err == nil {
			last = r.Ended
		}
	}
	return longest
}

// Slowest is the longest that any request took to end, well or badly.
func (rs Results) Slowest() time.Duration {
	var slowest time.Duration
	for _, r := range rs {
		slowest = max(slowest, r.Ended.Sub(r.Sent))
	}
	return slowest
}

func (rs Results) String() string {
	return fmt.Sprintf("%d requests, %d failed, outage %v, slowest %v",
		len(rs), len(rs.Failed()), rs.Outage().Round(time.Millisecond), rs.Slowest().Round(time.Millisecond))
}
