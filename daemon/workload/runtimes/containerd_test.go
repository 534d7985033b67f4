package runtimes

import (
	"errors"
	"testing"
)

func TestOnlyAStartThatMetAnUndoingIsTriedAgain(t *testing.T) {
	const bundle = "/run/containerd/io.containerd.runtime.v2.task/incumbent/web-1"
	for text, want := range map[string]bool{
		"mkdir " + bundle + ": file exists": true,
		"symlink /var/lib/containerd/incumbent/web-1 " + bundle + "/work: no such file or directory: unknown": true,
		"open " + bundle + "/config.json: no such file or directory":                                          true,
		"open " + bundle + "/log.json: no such file or directory":                                             false,
		`exec: "/missing": stat /missing: no such file or directory`:                                          false,
	} {
		if got := metUndoing(errors.New(text), "web-1"); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}
