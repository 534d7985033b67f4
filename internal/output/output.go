// Package output turns the logs of a policy's services into pages of lines in time order. A
// reader that hands each page's cursor back gets every line once, and no node remembers it.
//
// It does no I/O of its own, and must never put a line in an error: output may hold secrets.
package output

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	// MaxLine is the length at which a line is broken.
	MaxLine = 256 << 10
	// lineCost is what a line's position and service are taken to add to its text.
	lineCost = 64
	// tailBytes bounds the last lines of all streams together, and pageBytes a page that goes on from a cursor.
	tailBytes = 3 << 20
	pageBytes = 1 << 20
)

// Position is the place just after a line. With no Mark, it is before the first line that is not older than At.
type Position struct {
	// At is the line's time, in nanoseconds since 1970.
	At int64 `json:"t,string"`
	// Mark means something only to the line's source.
	Mark string `json:"m,omitempty"`
}

// Line is one line, without its newline.
type Line struct {
	Position
	Service string `json:"s,omitempty"`
	Text    []byte `json:"x,omitempty"`
}

func (l Line) cost() int { return len(l.Text) + len(l.Service) + len(l.Mark) + lineCost }

// Source is one log.
type Source interface {
	// Read adds the lines after a position to the batch, until that is full. If the batch
	// wants the last lines, it adds at least those. It fails if the log has been removed.
	Read(ctx context.Context, after Position, into *Batch) error
}

// Stream is the output of one service. It has no key and no source while the service has no log.
type Stream struct {
	// Key is short, and the same for as long as the source's positions hold.
	Key, Service string
	Source
}

// Query asks one node for lines: those after Cursor, or else the Last of each service.
type Query struct {
	Last   int     `json:"last,omitempty"`
	Cursor *Cursor `json:"cursor,omitempty"`
	// Follow is true if the reader will be back for more.
	Follow bool `json:"follow,omitempty"`
	// Previous picks the last copy that failed.
	Previous bool      `json:"previous,omitempty"`
	Services []string  `json:"services,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	Until    time.Time `json:"until,omitzero"`
}

// Cursor is how far a reader has come on one node.
type Cursor struct {
	// Streams has the positions, by key. A stream that has none is read from the time From.
	Streams map[string]Position `json:"streams,omitempty"`
	From    int64               `json:"from,string"`
	// Kept is the number of the newest [Kept] that has been read to its end.
	Kept int64 `json:"kept,string,omitempty"`
}

// Page is a node's answer to a [Query].
type Page struct {
	Lines []Line `json:"lines,omitempty"`
	// Services are all that there are, whichever were asked for.
	Services []string `json:"services,omitempty"`
	Cursor   *Cursor  `json:"cursor,omitempty"`
	// More is true if lines were left for the next page.
	More bool `json:"more,omitempty"`
	// Failure answers Previous. It is nil if the node keeps none.
	Failure *api.Failure `json:"failure,omitempty"`
}

// Text begins each line with its service, where there are several.
func (p Page) Text() []byte {
	var text []byte
	for _, l := range p.Lines {
		for part := range bytes.SplitSeq(l.Text, []byte("\n")) { // An entry of the journal may have several.
			if len(p.Services) > 1 {
				text = fmt.Appendf(text, "%s | ", l.Service)
			}
			text = append(append(text, part...), '\n')
		}
	}
	return text
}

// Batch collects a bounded number of one source's lines.
type Batch struct {
	// Last is how many of the last lines are wanted, or 0 for those after a position.
	Last int
	// Room is how many bytes of them are wanted.
	Room int
	// Follow is true if a line that is still being written can wait for the next read.
	Follow bool
	// Lost is set by a source that no longer has the lines just after the position.
	Lost bool

	Lines []Line
	// More is true if a line was refused.
	More bool
	used int
	// open is true while the last line lacks its newline.
	open bool
}

// Add takes a copy of a line with its newline, or of a piece of one. It reports false once the batch is full.
func (b *Batch) Add(end Position, text []byte) bool {
	text, ended := bytes.CutSuffix(text, []byte("\n"))
	last := len(b.Lines) - 1
	switch {
	case b.More:
		return false
	case b.open && b.Lines[last].At == end.At && len(b.Lines[last].Text)+len(text) <= MaxLine:
		b.used -= b.Lines[last].cost()
		b.Lines[last].Position, b.Lines[last].Text = end, append(b.Lines[last].Text, text...)
	case b.Last == 0 && b.used >= b.Room:
		b.More = true
		return false
	default:
		b.Lines = append(b.Lines, Line{Position: end, Text: bytes.Clone(text)})
	}
	b.used, b.open = b.used+b.Lines[len(b.Lines)-1].cost(), !ended
	for b.Last > 0 && len(b.Lines) > 1 && (len(b.Lines) > b.Last || b.used > b.Room) {
		b.used -= b.Lines[0].cost()
		b.Lines[0], b.Lines = Line{}, b.Lines[1:]
	}
	return true
}

// Reset forgets what was added.
func (b *Batch) Reset() { *b = Batch{Last: b.Last, Room: b.Room, Follow: b.Follow} }
