package logs

import (
	"log/slog"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"
)

func TestEntriesHaveFieldsAndStayOneLine(t *testing.T) {
	sent := make(chan entry)
	log := slog.New(newHandler(func(message string, p journal.Priority, fields map[string]string) error {
		sent <- entry{message, p, fields}
		return nil
	}))
	log.Debug("left out")
	log.With("policy", "web").Warn("slot given up", "priority", "0\nMESSAGE=forged")
	e := <-sent
	if e.message != `slot given up policy=web priority="0\nMESSAGE=forged"` || e.priority != journal.PriWarning ||
		e.fields["INCUMBENT_POLICY"] != "web" || e.fields["INCUMBENT_PRIORITY"] != "0\nMESSAGE=forged" || len(e.fields) != 3 {
		t.Errorf("got %+v", e)
	}

	// Nobody reads sent now, as when the journal has stalled.
	for range 2 * backlog {
		log.Error("a\nb")
	}
	if e := <-sent; e.message != `"a\nb"` || e.priority != journal.PriErr {
		t.Errorf("got %+v", e)
	}
}
