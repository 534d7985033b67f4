package output

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

var start = time.Unix(1_800_000_000, 0)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// memory is a log whose lines are in memory.
type memory struct {
	keptStream
	written int
}

func newMemory(key, service string) *memory {
	return &memory{keptStream: keptStream{Key: key, Service: service}}
}

func (m *memory) write(at time.Time, text string) {
	m.written++
	m.Lines = append(m.Lines, Line{Position: Position{at.UnixNano(), strconv.Itoa(m.written)}, Text: []byte(text)})
}

func streamsOf(logs ...*memory) (streams []Stream) {
	for _, m := range logs {
		streams = append(streams, Stream{m.Key, m.Service, m})
	}
	return streams
}

// reader follows as a caller does, with a cursor that has been through JSON.
type reader struct {
	t      *testing.T
	cursor *Cursor
	got    []string
}

func (r *reader) catchUp(now time.Time, live []Stream, kept ...Kept) {
	for more := true; more; {
		pending := slices.DeleteFunc(slices.Clone(kept), func(k Kept) bool { return k.Number <= r.cursor.Kept })
		wire := must(json.Marshal(must(Next(r.t.Context(), now, Query{Cursor: r.cursor}, live, pending))))
		if len(wire) > 2*(pageBytes+MaxLine) {
			r.t.Fatalf("a page has %d bytes", len(wire))
		}
		var page Page
		must(0, json.Unmarshal(wire, &page))
		for _, l := range page.Lines {
			r.got = append(r.got, strings.TrimSpace(string(l.Text)))
		}
		r.cursor, more = page.Cursor, page.More
	}
}

func TestAFollowerGetsEveryLineOnceAndInOrderAcrossRollouts(t *testing.T) {
	for seed := range uint64(5) {
		random, now := rand.New(rand.NewPCG(seed, 0)), start
		logs := []*memory{newMemory("a", "web"), newMemory("b", "db"), newMemory("unit", "job")}
		r := &reader{t: t, cursor: must(Tail(t.Context(), now, Query{Follow: true}, streamsOf(logs...), 0)).Cursor}
		var want []string
		var kept []Kept
		for version := range 12 {
			for range 5 {
				// Some bursts are more than one stream may put in a page.
				padding := strings.Repeat(" ", []int{0, 0, 0, 20_000}[random.IntN(4)])
				for range random.IntN(60) {
					now, want = now.Add(time.Duration(1+random.IntN(50))*time.Millisecond), append(want, strconv.Itoa(len(want)))
					logs[random.IntN(5)%3].write(now, want[len(want)-1]+padding)
				}
				if len(padding) > 0 || random.IntN(2) == 0 {
					r.catchUp(now, streamsOf(logs...), kept...)
				}
			}
			k := must(Keep(t.Context(), Query{}, streamsOf(logs...)))
			k.Number = int64(version + 1)
			kept, logs[0], logs[1] = append(kept, k), newMemory(fmt.Sprint("a", version), "web"), newMemory(fmt.Sprint("b", version), "db")
			now = now.Add(time.Duration(random.IntN(2)) * late)
		}
		if r.catchUp(now.Add(2*late), streamsOf(logs...), kept...); !slices.Equal(r.got, want) {
			t.Fatalf("seed %d: got %v", seed, r.got)
		}
		logs[0].write(now.Add(2*late), "a busy service always has a line that must wait")
		r.cursor.Streams["gone"] = Position{}
		if r.catchUp(now.Add(2*late), streamsOf(logs...), kept...); len(r.cursor.Streams) > len(logs) {
			t.Errorf("the cursor has grown to %v", r.cursor)
		}
	}
}

func TestAFollowerOutlastsAClockThatIsSetBack(t *testing.T) {
	old, fresh, r := newMemory("a", "web"), newMemory("b", "db"), &reader{t: t, cursor: &Cursor{From: start.UnixNano()}}
	old.write(start, "before")
	back := start.Add(-time.Hour)
	r.catchUp(back, streamsOf(old, fresh))
	old.write(back.Add(time.Second), "after")
	fresh.write(back.Add(2*time.Second), "first")
	if r.catchUp(back.Add(time.Minute), streamsOf(old, fresh)); fmt.Sprint(r.got) != "[before after first]" {
		t.Errorf("got %q", r.got)
	}
}

func TestALineWaitsForAnEarlierOneThatIsOnItsWay(t *testing.T) {
	web, db, r := newMemory("a", "web"), newMemory("b", "db"), &reader{t: t, cursor: &Cursor{}}
	web.write(start.Add(time.Millisecond), "second")
	r.catchUp(start.Add(2*time.Millisecond), streamsOf(web, db))
	db.write(start, "first")
	if r.catchUp(start.Add(time.Second), streamsOf(web, db)); fmt.Sprint(r.got) != "[first second]" {
		t.Errorf("got %q", r.got)
	}
}

func TestLinesThatAreGoneAreToldOfOnce(t *testing.T) {
	web, r := newMemory("a", "web"), &reader{t: t, cursor: &Cursor{}}
	for i, text := range []string{"read", "gone", "left"} {
		if web.write(start.Add(time.Duration(i)), text); i == 0 {
			r.catchUp(start.Add(time.Second), streamsOf(web))
		}
	}
	web.Lines = web.Lines[2:]
	r.catchUp(start.Add(time.Second), streamsOf(web))
	if r.catchUp(start.Add(time.Second), streamsOf(web)); !slices.Equal(r.got, []string{"read", noteLost, "left"}) {
		t.Errorf("got %q", r.got)
	}
}

func TestTheLastLinesOfEachServiceAreMerged(t *testing.T) {
	web, db := newMemory("a", "web"), newMemory("b", "db.service")
	for i, m := range []*memory{db, web, web, db, web} {
		m.write(start.Add(time.Duration(i)*time.Second), strconv.Itoa(i))
	}
	for want, q := range map[string]Query{
		"db.service | 0\nweb | 2\ndb.service | 3\nweb | 4\n": {Last: 2},
		"db.service | 3\nweb | 4\n":                          {Last: 9, Since: start.Add(3 * time.Second)},
		"db.service | 3\n":                                   {Last: 1, Services: []string{"db"}},
	} {
		if got := must(Tail(t.Context(), start, q, append(streamsOf(web, db), Stream{Service: "unstarted"}), 0)).Text(); string(got) != want {
			t.Errorf("%+v gave %q", q, got)
		}
	}
}

func TestTheLastLinesOfManyServicesFitOnePage(t *testing.T) {
	var logs []*memory
	for i := range 64 {
		logs = append(logs, newMemory(strconv.Itoa(i), "s"))
		logs[i].write(start, strings.Repeat("\x00", MaxLine))
	}
	if size := len(must(json.Marshal(must(Tail(t.Context(), start, Query{Last: 1}, streamsOf(logs...), 0))))); size > 5<<20 || size < 1<<20 {
		t.Errorf("the page has %d bytes", size)
	}
}

func TestTheSampleOfKeptOutputIsRead(t *testing.T) {
	var k Kept
	must(0, json.Unmarshal(must(os.ReadFile("testdata/kept.1.json")), &k))
	text := must(Tail(t.Context(), start, Query{Last: 9}, k.Open(), 0)).Text()
	if k.Version != KeptVersion || k.Number != 7 || *k.Failure.Exit != (api.Exit{Service: "web", Status: 3}) || string(text) != "no such table\n" {
		t.Errorf("got %+v, with %q", k, text)
	}
}
