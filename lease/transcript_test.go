package lease_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the transcripts' output")

// A transcript is a commented script. Each command is followed by what the
// nodes then did, indented. Lines that start with "expect" are checks that
// -update cannot rewrite.
func TestTranscripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no transcripts: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			s := newPrestart(t)
			for line := range strings.Lines(string(want)) {
				if strings.HasPrefix(line, "    ") {
					continue
				}
				s.out.WriteString(line)
				if words := strings.Fields(line); len(words) > 0 && !strings.HasPrefix(line, "#") {
					s.do(words)
				}
			}
			got := s.out.String()
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if got != string(want) {
				t.Errorf("the transcript has changed; if that is meant, run with -update. It is now:\n%s", got)
			}
		})
	}
}
