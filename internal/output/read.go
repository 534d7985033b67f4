package output

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// settle is how long a line is held back, so that another service's earlier line can still come before it.
	settle = 100 * time.Millisecond
	// ahead is how far in the future a line must be to show that the clock has been set back.
	ahead = 20 * time.Second
	// coarse allows for a line whose time is a little before it was written.
	coarse = time.Second
	// late is how long after its time a stream's first line may appear, and still be read.
	late = time.Minute
	// readsAtOnce bounds the calls that one page makes of a runtime.
	readsAtOnce = 4

	noteLost = "incumbent: lines were lost here, because newer output took their place before they were read"
)

// Tail returns the last lines of each stream. Its cursor is at their ends, and past the [Kept] of that number.
func Tail(ctx context.Context, now time.Time, q Query, streams []Stream, kept int64) (Page, error) {
	page := Page{Services: servicesOf(streams), Cursor: &Cursor{From: now.Add(-coarse).UnixNano(), Kept: kept, Streams: map[string]Position{}}}
	streams = q.pick(streams)
	batches, err := read(ctx, streams, page.Cursor, Batch{Last: max(q.Last, 1), Room: tailBytes / max(len(streams), 1), Follow: q.Follow})
	if err != nil {
		return Page{}, err
	}
	room := tailBytes + MaxLine
	for i := earliest(batches); i >= 0; i = earliest(batches) {
		if l := page.take(streams[i], &batches[i]); !q.before(l) && !q.after(l) {
			page.Lines, room = append(page.Lines, l), room-l.cost()
		}
	}
	for ; room < 0; page.Lines = page.Lines[1:] {
		room += page.Lines[0].cost()
	}
	return page, nil
}

// Next returns the lines after the query's cursor. Kept has what was kept since the cursor's, oldest first.
func Next(ctx context.Context, now time.Time, q Query, live []Stream, kept []Kept) (Page, error) {
	c := *q.Cursor
	c.From, c.Streams = min(c.From, now.Add(-coarse).UnixNano()), map[string]Position{}
	maps.Copy(c.Streams, q.Cursor.Streams)
	page := Page{Services: servicesOf(live), Cursor: &c}
	streams := q.pick(withKept(live, kept))
	batches, err := read(ctx, streams, &c, Batch{Room: pageBytes / min(max(len(streams), 1), readsAtOnce), Follow: true})
	if err != nil {
		return Page{}, err
	}
	for room := pageBytes; !page.More; {
		i := earliest(batches)
		if i < 0 {
			break
		}
		if age := now.Sub(time.Unix(0, batches[i].Lines[0].At)); age < settle && age > -ahead {
			break
		}
		if page.More = room <= 0 || q.after(batches[i].Lines[0]); page.More {
			break
		}
		if l := page.take(streams[i], &batches[i]); !q.before(l) {
			page.Lines, room = append(page.Lines, l), room-l.cost()
		}
		// Its unread lines may come before those that the other streams have left.
		page.More = batches[i].More && len(batches[i].Lines) == 0
	}
	ofKept := batches[:len(streams)-len(q.pick(live))]
	if !page.More && earliest(ofKept) < 0 {
		c.catchUp(now, streams, kept)
	}
	return page, nil
}

// catchUp keeps small the cursor of a reader that has had every line but the very latest.
func (c *Cursor) catchUp(now time.Time, streams []Stream, kept []Kept) {
	c.From = max(c.From, now.Add(-late).UnixNano())
	if len(kept) > 0 {
		c.Kept = kept[len(kept)-1].Number
	}
	maps.DeleteFunc(c.Streams, func(key string, p Position) bool {
		return !hasKey(streams, key) &&
			p.At < c.From // Should the stream come back, as a unit's journal can, it is read from there.
	})
}

func hasKey(streams []Stream, key string) bool {
	return slices.ContainsFunc(streams, func(s Stream) bool { return s.Key == key })
}

// withKept has each key once, with its newest source. The live streams come last.
func withKept(live []Stream, kept []Kept) []Stream {
	all := slices.Clone(live)
	for _, k := range slices.Backward(kept) {
		all = append(slices.DeleteFunc(k.Open(), func(s Stream) bool { return hasKey(all, s.Key) }), all...)
	}
	return all
}

func servicesOf(streams []Stream) (names []string) {
	for _, s := range streams {
		names = append(names, s.Service)
	}
	return names
}

// Names reports whether a user's word means a service. A unit may be named without ".service".
func Names(word, service string) bool { return service == word || service == word+api.UnitService }

func (q Query) pick(streams []Stream) []Stream {
	return slices.DeleteFunc(slices.Clone(streams), func(s Stream) bool {
		return len(q.Services) > 0 && !slices.ContainsFunc(q.Services, func(word string) bool { return Names(word, s.Service) })
	})
}

func (q Query) before(l Line) bool { return time.Unix(0, l.At).Before(q.Since) }
func (q Query) after(l Line) bool  { return !q.Until.IsZero() && time.Unix(0, l.At).After(q.Until) }

// read fills a batch like the empty one for each stream.
func read(ctx context.Context, streams []Stream, c *Cursor, empty Batch) ([]Batch, error) {
	batches := slices.Repeat([]Batch{empty}, len(streams))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(readsAtOnce)
	for i, s := range streams {
		if s.Source == nil {
			continue
		}
		after, known := c.Streams[s.Key]
		if !known {
			after.At = c.From
		}
		group.Go(func() error {
			b := &batches[i]
			if err := s.Read(ctx, after, b); err != nil {
				return fmt.Errorf("read the log of %s: %w", s.Service, err)
			}
			if b.Lost && len(b.Lines) > 0 {
				b.Lines = slices.Insert(b.Lines, 0, Line{Position: Position{At: b.Lines[0].At}, Text: []byte(noteLost)})
			}
			return nil
		})
	}
	return batches, group.Wait()
}

// earliest picks the batch whose first line is, or -1. So a stream keeps its own order, whatever its times.
func earliest(batches []Batch) int {
	best := -1
	for i, b := range batches {
		if len(b.Lines) > 0 && (best < 0 || b.Lines[0].At < batches[best].Lines[0].At) {
			best = i
		}
	}
	return best
}

// take moves the cursor past a batch's first line.
func (p *Page) take(s Stream, b *Batch) Line {
	l := b.Lines[0]
	b.Lines, p.Cursor.Streams[s.Key] = b.Lines[1:], l.Position
	return Line{Position: Position{At: l.At}, Service: s.Service, Text: l.Text}
}
