package compose

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/loader"

	"github.com/incumbent-ha/incumbent/api"
)

// trail is a Compose file, and those that it has led the loader to by `include`
// and `extends`. The loader's complaint of a document does not say in which it is.
type trail struct {
	// ResourceLoader is nil: Accept takes no file, so its other methods are never called.
	loader.ResourceLoader
	paths []string
}

// Accept notes a path, which is relative to one of the earlier files.
func (t *trail) Accept(path string) bool {
	for _, earlier := range slices.Backward(t.paths) {
		full := path
		if !filepath.IsAbs(path) {
			full = filepath.Join(filepath.Dir(earlier), path)
		}
		if info, err := os.Stat(full); err == nil && info.Mode().IsRegular() {
			t.paths = append(t.paths, full)
			break
		}
	}
	return false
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
