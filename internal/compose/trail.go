package compose

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// maxFollowed bounds how often `include` and `extends` lead to a file. Each file can name the next one twice.
const maxFollowed = 1000

// trail is a Compose file, and those that it has led the loader to by `include`
// and `extends`. The loader's complaint of a document does not say in which it is.
//
// It is a loader.ResourceLoader that takes only the files which are over a limit, to refuse them.
type trail struct {
	paths    []string
	followed int
	refusal  error
}

// Accept notes a path, which is relative to one of the earlier files.
func (t *trail) Accept(path string) bool {
	if t.refusal == nil {
		t.refusal = t.follow(path)
	}
	return t.refusal != nil
}

func (t *trail) Load(context.Context, string) (string, error) { return "", t.refusal }

// Dir is never called, since Load fails.
func (*trail) Dir(string) string { return "" }

func (t *trail) follow(path string) error {
	if t.followed++; t.followed > maxFollowed {
		return fmt.Errorf("`include` and `extends` lead to a file more than the limit of %d times, at %s; merge some files", maxFollowed, path)
	}
	for _, earlier := range slices.Backward(t.paths) {
		full := path
		if !filepath.IsAbs(path) {
			full = filepath.Join(filepath.Dir(earlier), path)
		}
		switch info, err := os.Stat(full); {
		case err != nil, info.IsDir(), full == os.DevNull:
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is a pipe or a device; `include` and `extends` take a regular file of at most %v", full, api.Bytes(maxFileSize))
		case info.Size() > maxFileSize:
			return tooLarge(full)
		default:
			t.paths = append(t.paths, full)
			return nil
		}
	}
	return nil
}

var emptyDocument = regexp.MustCompile(`(?m)^---(\s+#.*)*\s*(^---|\z)`)

// explain is nil for any error but that of a document which is no mapping.
func (t *trail) explain(err error) api.Invalid {
	if !strings.HasSuffix(err.Error(), "top-level object must be a mapping") {
		return nil
	}
	// The first file's tail has been left out, so it is the last to suspect.
	for _, path := range slices.Backward(t.paths) {
		text, _ := os.ReadFile(path) // One that cannot be read is not the cause.
		if at := emptyDocument.FindIndex(text); at != nil {
			return api.Invalid{{File: path, Line: 1 + bytes.Count(text[:at[0]], []byte("\n")),
				Message: "an empty document follows, which Compose does not allow; remove this `---`"}}
		}
	}
	return api.Invalid{{File: t.paths[0],
		Message: "a document here, or in a file that this one names, is not a mapping; begin it with `services:`"}}
}
