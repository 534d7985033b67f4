package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	gutter = 2
	// narrowest is the width below which a column is folded no further while another has room.
	narrowest = 14
)

// table is one or more rows of cells, in aligned columns.
type table struct {
	rows [][]styled
	// ifEmpty, if set, is printed in place of headings with nothing beneath them.
	ifEmpty string
}

func newTable(headings ...string) *table {
	t := &table{rows: [][]styled{nil}}
	for _, h := range headings {
		t.rows[0] = append(t.rows[0], styled{h, dim})
	}
	return t
}

// add marks an empty cell with a dash, so that awk still finds its column.
func (t *table) add(cells ...any) {
	var row []styled
	for _, cell := range cells {
		c, ok := cell.(styled)
		if !ok {
			c = plain(fmt.Sprint(cell))
		}
		if c.text = strings.ReplaceAll(inert(c.text), "\t", " "); c.text == "" {
			c = styled{"-", dim}
		}
		row = append(row, c)
	}
	t.rows = append(t.rows, row)
}

// widths narrows the columns with most room to give until the table fits, but breaks no word.
func (t *table) widths(limit int) []int {
	widths, slack := make([]int, len(t.rows[0])), make([]int, len(t.rows[0]))
	total := -gutter
	for i := range widths {
		longestWord := 1
		for _, row := range t.rows {
			widths[i] = max(widths[i], columns(row[i].text))
			for word := range strings.FieldsSeq(row[i].text) {
				longestWord = max(longestWord, columns(word))
			}
		}
		slack[i] = widths[i] - longestWord
		total += widths[i] + gutter
	}
	for last := -1; limit > 0 && total > limit && slices.Max(slack) > 0; total-- {
		// A column that is folded already gives first, so that few are.
		i := slices.Index(slack, slices.Max(slack))
		if last >= 0 && slack[last] > 0 && widths[last] > narrowest {
			i = last
		}
		widths[i]--
		slack[i]--
		last = i
	}
	return widths
}

func (s *screen) table(t *table) {
	if len(t.rows) == 1 && t.ifEmpty != "" {
		s.printf("%s\n", t.ifEmpty)
		return
	}
	widths := t.widths(s.width)
	for _, row := range t.rows {
		cells, height := make([][]string, len(row)), 0
		for i, cell := range row {
			cells[i] = fold(cell.text, widths[i])
			height = max(height, len(cells[i]))
		}
		for n := range height {
			var line strings.Builder
			for i, cell := range row {
				cell.text = ""
				if n < len(cells[i]) {
					cell.text = cells[i][n]
				}
				line.WriteString(s.paint(cell) + strings.Repeat(" ", max(0, widths[i]-columns(cell.text))+gutter))
			}
			s.write(strings.TrimRight(line.String(), " ") + "\n")
		}
	}
}

func commas[T ~string](items []T) string {
	var words []string
	for _, item := range items {
		words = append(words, string(item))
	}
	return strings.Join(words, ", ")
}

func plural(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

// span is a length of time in its largest unit that keeps two figures.
func span(d time.Duration) string {
	switch d = max(0, d); {
	case d < 2*time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < 2*time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

func ago(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return span(time.Since(t)) + " ago"
}

// brief keeps three figures of a short time.
func brief[D ~int64](d D) string {
	t, unit := time.Duration(d), time.Duration(1)
	for t.Abs()/unit >= 1000 {
		unit *= 10
	}
	return t.Round(unit).String()
}

func stamp(t time.Time) string { return t.Local().Format(time.DateTime) }
