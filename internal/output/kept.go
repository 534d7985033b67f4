package output

import (
	"context"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
)

// KeptVersion is the version of [Kept] as a file.
const KeptVersion = 1

// keptBytes bounds the lines of one [Kept].
const keptBytes = 2 << 20

// Kept is the end of a copy's output, taken so that it outlives the logs. It has their keys and
// positions, so a reader goes on in it where it was.
type Kept struct {
	Version int `json:"version"`
	// Number rises from one to the next.
	Number  int64        `json:"number,string,omitempty"`
	Failure *api.Failure `json:"failure,omitempty"`
	Streams []keptStream `json:"streams"`
}

type keptStream struct {
	Key     string `json:"key"`
	Service string `json:"service"`
	Lines   []Line `json:"lines,omitempty"`
}

// Keep takes the last lines of each stream that are between the query's times.
func Keep(ctx context.Context, q Query, streams []Stream) (Kept, error) {
	batches, err := read(ctx, streams, &Cursor{}, Batch{Last: api.MaxLogLines, Room: keptBytes / max(len(streams), 1)})
	k := Kept{Version: KeptVersion}
	for i, s := range streams {
		k.Streams = append(k.Streams, keptStream{s.Key, s.Service, slices.DeleteFunc(batches[i].Lines, func(l Line) bool { return q.before(l) || q.after(l) })})
	}
	return k, err
}

// Empty reports whether there is no line.
func (k Kept) Empty() bool {
	return !slices.ContainsFunc(k.Streams, func(s keptStream) bool { return len(s.Lines) > 0 })
}

// Open returns the streams.
func (k Kept) Open() (streams []Stream) {
	for _, s := range k.Streams {
		streams = append(streams, Stream{s.Key, s.Service, s})
	}
	return streams
}

func (s keptStream) Read(_ context.Context, after Position, into *Batch) error {
	lines := s.Lines
	switch i := slices.IndexFunc(lines, func(l Line) bool { return l.Mark == after.Mark }); {
	case into.Last > 0 || len(lines) == 0:
	case i >= 0:
		lines = lines[i+1:]
	case after.Mark != "" && lines[0].At >= after.At:
		into.Lost = true
	default:
		lines = slices.DeleteFunc(slices.Clone(lines), func(l Line) bool { return !after.Precedes(l.At) })
	}
	for _, l := range lines {
		if !into.Add(l.Position, append(slices.Clip(l.Text), '\n')) {
			break
		}
	}
	return nil
}

// Precedes goes by time alone, for a source that cannot find the mark.
func (p Position) Precedes(at int64) bool { return at > p.At || (at == p.At && p.Mark == "") }
