package kernel

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestItReadsAndFailsAsPackageOSDoes(t *testing.T) {
	dir := t.TempDir()
	for name, size := range map[string]int{"empty": 0, "short": 3, "exact": 64, "long": 70_000} {
		if err := os.WriteFile(filepath.Join(dir, name), bytes.Repeat([]byte("0123456"), size)[:size], 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"empty", "short", "exact", "long", "missing", "."} {
		want, wantErr := os.ReadFile(filepath.Join(dir, name))
		got, err := ReadFile(filepath.Join(dir, name))
		sameErr := err == nil && wantErr == nil || err != nil && wantErr != nil && err.Error() == wantErr.Error()
		if !bytes.Equal(got, want) || !sameErr || errors.Is(err, fs.ErrNotExist) != (name == "missing") {
			t.Errorf("%s: got %d bytes and %v, want %d and %v", name, len(got), err, len(want), wantErr)
		}
	}
}
