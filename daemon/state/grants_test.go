package state

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

var sample = lease.Grant{
	Slot:    lease.Slot{Policy: "web", Index: 1},
	Holding: lease.Holding{Holder: lease.Holder{Node: 1<<64 - 1, Boot: 7}, Token: 268435457, Began: 1 << 60},
	Ballot:  268435458, Hold: 3 * time.Second, Ended: true, Confirmed: true,
}

func TestSavedGrantIsReadBack(t *testing.T) {
	dir := t.TempDir()
	if err := CreateGrants(dir); err != nil {
		t.Fatal(err)
	}
	s, _, err := OpenGrants(dir)
	if err != nil {
		t.Fatal(err)
	}
	results := make(chan error)
	go s.Run(t.Context(), func(_ []lease.Grant, err error) { results <- err })
	older := sample
	older.Ballot--
	s.Save([]lease.Grant{older, sample})
	if err := <-results; err != nil {
		t.Fatal(err)
	}
	if _, got, err := OpenGrants(dir); err != nil || !slices.Equal(got, []lease.Grant{sample}) {
		t.Fatalf("got %+v, %v", got, err)
	}

	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	s.Save([]lease.Grant{older})
	if <-results == nil {
		t.Fatal("a save that wrote nothing was reported as done")
	}
}

func TestVersion1Opens(t *testing.T) {
	if _, got, err := OpenGrants("testdata/v1"); err != nil || !slices.Equal(got, []lease.Grant{sample}) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

var recordSample = lease.Grant{
	Slot:    lease.Slot{Policy: "shop"},
	Holding: sample.Holding, Ballot: sample.Ballot, Hold: sample.Hold,
	Record: lease.Record{
		Period: 2, Token: 268435457, At: 1<<60 + 1, Writer: 1<<64 - 1, InSync: [2]lease.NodeID{1<<64 - 1, 1<<64 - 3},
		Volume: 1<<64 - 2, Stamp: lease.Stamp{Epoch: 268435457, Count: 3},
	},
	Written: lease.Written{Era: 1<<64 - 4, Generation: 4},
}

func TestTheInSyncSetOutlastsARestart(t *testing.T) {
	dir := t.TempDir()
	if err := CreateGrants(dir); err != nil {
		t.Fatal(err)
	}
	// The second daemon saves only another policy's grant.
	for _, g := range []lease.Grant{recordSample, sample} {
		s, _, err := OpenGrants(dir)
		if err != nil {
			t.Fatal(err)
		}
		results := make(chan error)
		go s.Run(t.Context(), func(_ []lease.Grant, err error) { results <- err })
		s.Save([]lease.Grant{g})
		if err := <-results; err != nil {
			t.Fatal(err)
		}
	}
	if _, got, err := OpenGrants(dir); err != nil || !slices.Contains(got, recordSample) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestVersion1WithAnInSyncSetOpens(t *testing.T) {
	if _, got, err := OpenGrants("testdata/v1-mirror"); err != nil || !slices.Equal(got, []lease.Grant{recordSample}) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestLostVotesAreRefused(t *testing.T) {
	for contents, want := range map[string]string{
		"":                   "join again",
		`{"version":1,"gran`: "join again",
		`{"version":1,"grants":[{"slot":{"index":-1}}]}`: "out of range",
		`{"version":2}`: "format version 2",
	} {
		dir := t.TempDir()
		if contents != "" {
			if err := os.WriteFile(filepath.Join(dir, GrantsFile), []byte(contents), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if _, _, err := OpenGrants(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", contents, err, want)
		}
	}
}
