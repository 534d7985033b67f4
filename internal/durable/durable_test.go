package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestReplaceLeavesTheOldFileOrTheNew(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	if err := errors.Join(ReplaceFile(path, []byte("old"), 0o666), os.Symlink(path, link)); err != nil {
		t.Fatal(err)
	}
	if err := ReplaceFile(link, []byte("new"), 0o600); err == nil {
		t.Error("a link was replaced")
	}
	if err := Replace(path, 0o600, func(io.Writer) error { return io.ErrUnexpectedEOF }); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a failed fill gave %v", err)
	}
	text, _ := os.ReadFile(link)
	info, _ := os.Stat(path)
	if entries, _ := os.ReadDir(dir); string(text) != "old" || info.Mode() != 0o666 || len(entries) != 2 {
		t.Errorf("got %q with mode %v, among %v", text, info.Mode(), entries)
	}
}
