package runtimes

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/pkg/stdcopy"

	"github.com/incumbent-ha/incumbent/internal/output"
)

var logsBegan = time.Unix(1_700_000_000, 0)

func sure(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (l *logFiles) stream(t *testing.T) output.Stream {
	t.Helper()
	key, source, err := l.open("id")
	sure(t, err)
	return output.Stream{Key: key, Source: source}
}

// write is the shim's, at a second after logsBegan, and then the daemon's stamp.
func (l *logFiles) write(t *testing.T, second int, text string) {
	t.Helper()
	f, err := os.OpenFile(l.path("id"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	sure(t, err)
	defer f.Close()
	_, err = f.WriteString(text)
	sure(t, err)
	sure(t, os.Chtimes(f.Name(), time.Time{}, logsBegan.Add(time.Duration(second)*time.Second)))
	l.stampFile("id" + logSuffix)
}

func lastOf(t *testing.T, s output.Stream, lines int) string {
	t.Helper()
	page, err := output.Tail(t.Context(), time.Now(), output.Query{Last: lines}, []output.Stream{s}, 0)
	sure(t, err)
	return string(page.Text())
}

// follow reads to the end, and moves the cursor.
func follow(t *testing.T, s output.Stream, c *output.Cursor) (text string) {
	t.Helper()
	for more := true; more; {
		page, err := output.Next(t.Context(), logsBegan.Add(time.Minute), output.Query{Cursor: c}, []output.Stream{s}, nil)
		sure(t, err)
		text, *c, more = text+string(page.Text()), *page.Cursor, page.More
	}
	return text
}

func numbered(from, to, width int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%*d\n", width, i)
	}
	return text.String()
}

func TestALogIsFollowedAcrossItsTrims(t *testing.T) {
	logs, c := &logFiles{dir: t.TempDir()}, &output.Cursor{}
	for round := range 4 {
		text := numbered(round*7000, (round+1)*7000, 999)
		logs.write(t, round, text)
		if logs.trim(); follow(t, logs.stream(t), c) != text {
			t.Fatalf("round %d is not read as it was written", round)
		}
	}
	logs.write(t, 5, numbered(0, 20_000, 999))
	logs.trim()
	note, rest, _ := strings.Cut(follow(t, logs.stream(t), c), "\n")
	if !strings.Contains(note, "lines were lost") || len(rest) < maxLogSize/3 || len(rest)%1000 != 0 || !strings.HasSuffix(numbered(0, 20_000, 999), rest) {
		t.Errorf("a reader that was overtaken got %.99q, and then %d bytes", note, len(rest))
	}
}

func TestALineHasTheTimeAtWhichItWasFinished(t *testing.T) {
	logs := &logFiles{dir: t.TempDir()}
	logs.write(t, 1, "one\ntw")
	logs.write(t, 2, "o\r\n\nthree\n")
	logs.write(t, 3, "four")
	for second, want := range []string{"one\ntwo\r\n\nthree\nfour\n", "one\ntwo\r\n\nthree\nfour\n", "two\r\n\nthree\nfour\n", "four\n", ""} {
		if got := follow(t, logs.stream(t), &output.Cursor{From: logsBegan.Add(time.Duration(second) * time.Second).UnixNano()}); got != want {
			t.Errorf("since second %d: %q", second, got)
		}
	}
	const sample = "060000000000000000cac471fe9c9717" + "100000000000000000945fadfe9c9717" + "1400000000000000005efae8fe9c9717"
	if stamps, err := os.ReadFile(filepath.Join(logs.dir, "times.1/id")); fmt.Sprintf("%x", stamps) != sample {
		t.Errorf("the times are %x (%v)", stamps, err)
	}
}

func TestAFollowerWaitsForTheRestOfALine(t *testing.T) {
	logs, c := &logFiles{dir: t.TempDir()}, &output.Cursor{}
	logs.write(t, 0, "one\n")
	sure(t, logs.append("id", "", []byte("tw")))
	got := follow(t, logs.stream(t), c)
	logs.write(t, 1, "o\n")
	if got += follow(t, logs.stream(t), c); got != "one\ntwo\n" {
		t.Errorf("got %q", got)
	}
}

func TestALogThatIsMadeAgainIsAnother(t *testing.T) {
	logs := &logFiles{dir: t.TempDir()}
	logs.write(t, 0, "the first version\n")
	old := logs.stream(t)
	sure(t, os.Rename(logs.path("id"), logs.path("aside")))
	logs.write(t, 9, "second\n")
	if err := old.Read(t.Context(), output.Position{}, &output.Batch{Room: 99}); err == nil {
		t.Error("it was read in the place of the old one")
	}
	if got := follow(t, logs.stream(t), &output.Cursor{From: logsBegan.Add(time.Second).UnixNano()}); got != "second\n" {
		t.Errorf("with the old one's times left, it gave %q", got)
	}
}

// dockerEntries are a log as dockerd sends it. The conformance tests have the real one.
type dockerEntries struct {
	entries []string
	tty     bool
}

func (d *dockerEntries) write(at time.Duration, text string) {
	for line := range strings.Lines(text) {
		for piece := range slices.Chunk([]byte(line), dockerPiece) {
			d.entries = append(d.entries, logsBegan.Add(at).UTC().Format("2006-01-02T15:04:05.000000000Z ")+string(piece))
		}
	}
}

func (d *dockerEntries) stream() output.Stream {
	return output.Stream{Key: "id", Source: dockerLog{d.tty, func(_ context.Context, n int) (io.ReadCloser, error) {
		var sent bytes.Buffer
		w := stdcopy.NewStdWriter(&sent, stdcopy.Stdout)
		if d.tty {
			w = &sent
		}
		for _, entry := range d.entries[max(0, len(d.entries)-n):] {
			_, _ = io.WriteString(w, entry)
		}
		return io.NopCloser(&sent), nil
	}}}
}

func TestDockersLogIsFollowedWhateverItsTimes(t *testing.T) {
	for _, tty := range []bool{false, true} {
		d, c := &dockerEntries{tty: tty}, &output.Cursor{}
		for i, step := range []struct {
			at   time.Duration
			text string
		}{
			{5, "one\n"}, {5, "same\nsame\n"}, {5, "same\n"}, {6, ""}, {3, "earlier\n"}, {-time.Hour, numbered(0, 300, 1)},
			{7, strings.Repeat("x", 3*dockerPiece+5) + "\n"}, {8, numbered(0, 5000, 600)}, {9, "last\n"},
		} {
			d.write(step.at, step.text)
			if got := follow(t, d.stream(), c); got != step.text {
				t.Fatalf("tty %v, step %d gave %d bytes: %.200q", tty, i, len(got), got)
			}
		}
		d.write(10, "rotated away\n")
		d.entries = nil
		d.write(11, "left\n")
		if got := follow(t, d.stream(), c); !strings.HasPrefix(got, "incumbent: lines were lost") || !strings.HasSuffix(got, "\nleft\n") {
			t.Errorf("a reader that was overtaken got %q", got)
		}
	}
}

func TestDockersLogIsReadFromATime(t *testing.T) {
	d := &dockerEntries{}
	for i := range 6000 {
		d.write(time.Duration(i), numbered(i, i+1, 1))
	}
	for _, from := range []int{0, 1, 5000, 5990, 6000} {
		if got := follow(t, d.stream(), &output.Cursor{From: logsBegan.UnixNano() + int64(from)}); got != numbered(from, 6000, 1) {
			t.Errorf("from %d it gave %.50q", from, got)
		}
	}
}

func FuzzALogIsReadAsItWasWritten(f *testing.F) {
	f.Add("one\r\n\ntwo", "\x00\nthree")
	f.Fuzz(func(t *testing.T, first, second string) {
		logs, d := &logFiles{dir: t.TempDir()}, &dockerEntries{}
		var cursors [2]output.Cursor
		for i, text := range []string{first + "\n", second + "\n"} {
			logs.write(t, i, text)
			d.write(time.Duration(i), text)
			for j, s := range []output.Stream{logs.stream(t), d.stream()} {
				if got := follow(t, s, &cursors[j]); got != text && len(text) < output.MaxLine {
					t.Errorf("source %d gave %q for %q", j, got, text)
				}
			}
		}
	})
}
