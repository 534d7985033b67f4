package compose

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/schema"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/yamlfile"
)

// outline is where things are in a Compose file. The loader keeps no lines, and names no remedy.
type outline struct {
	path string
	// text is the file as a YAML parser takes it.
	text []byte
	docs []*yamlfile.Document
}

// readOutline holds the file to the syntax and the limits of a policy file, before the loader sees it.
func readOutline(path string) (outline, error) {
	o := outline{path: path}
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return o, misnamed("there is no such Compose file as %s; its path is relative to the policy's file", path)
	case err != nil:
		return o, err
	case !info.Mode().IsRegular():
		return o, misnamed("%s is not a file; name the Compose file itself, as in ./compose.yaml", path)
	case info.Size() > maxFileSize:
		return o, o.explain(fmt.Errorf("the file is larger than the limit of %v", api.Bytes(maxFileSize)))
	}
	f, err := os.Open(path)
	if err != nil {
		return o, err
	}
	defer f.Close()
	if o.text, err = yamlfile.Text(path, f); err != nil {
		return o, err
	}
	if o.docs, err = yamlfile.Parse(path, o.text); err != nil {
		return o, err
	}
	var bad api.Invalid
	for _, doc := range o.docs {
		bad = append(bad, doc.Index()...)
	}
	return o, bad.Err()
}

// misnamed is a problem of the policy, and not of the file that it names.
func misnamed(format, path string) error {
	return api.Invalid{{Path: "compose", Message: fmt.Sprintf(format, path)}}
}

// locate gives a problem the line of its path or, where that came by an alias or from another file, of what is around it.
func (o outline) locate(p api.Problem) api.Problem {
	p.File = o.path
	for path := p.Path; path != ""; path = path[:max(0, strings.LastIndexAny(path, ".["))] {
		for _, doc := range slices.Backward(o.docs) {
			if doc.Has(path) {
				p.Line = doc.Line(path)
				return p
			}
		}
	}
	return p
}

var (
	breach    = regexp.MustCompile(`^validating (.*): (\S*) (false schema|must be an? .*|additional properties '([^']*)'.*)$`)
	noImage   = regexp.MustCompile(`^service "(.*)" has neither an image nor a build context`)
	index     = regexp.MustCompile(`\.(\d+)\b`)
	durations = regexp.MustCompile(`\.(\w*_period|\w*interval|timeout|delay|window|monitor)$`)
	// quotation is where the loader's errors repeat a value, or a line of a file of variables. That may be a password.
	quotation = regexp.MustCompile(`(?s)(unterminated quoted value|in variable name|Invalid template|escape any \$ with another \$).*`)
	schemaKey = regexp.MustCompile(`"([a-z_]+)": *\{`)
)

// explain rewords the loader's errors for the mistakes that people make most.
func (o outline) explain(err error) api.Invalid {
	p := api.Problem{File: o.path, Message: quotation.ReplaceAllString(err.Error(), "$1")}
	m := breach.FindStringSubmatch(p.Message)
	switch {
	case p.Message == "project name must not be empty":
		p.Path, p.Message = "name", "a project's name needs Latin letters or digits; write one such as `name: shop`"
	case noImage.MatchString(p.Message):
		p.Path, p.Message = "services."+noImage.FindStringSubmatch(p.Message)[1], "it has nothing to run; add `image: NAME`"
	case m == nil || !sameFile(m[1], o.path):
	case strings.HasPrefix(m[3], "must"):
		p.Path, p.Message = index.ReplaceAllString(m[2], "[$1]"), "it "+m[3]
		if durations.MatchString(p.Path) {
			p.Message = "a duration needs its unit; write it like 30s or 5m"
		}
	default:
		p.Path, p.Message = strings.Trim(index.ReplaceAllString(m[2], "[$1]")+"."+m[4], "."), "unknown key; see the Compose specification"
		key := p.Path[strings.LastIndex(p.Path, ".")+1:]
		var keys []string
		for _, known := range schemaKey.FindAllStringSubmatch(schema.Schema, -1) {
			keys = append(keys, known[1])
		}
		if near, ok := api.Nearest(key, keys); near == key {
			p.Message = "the key does not go here; check its indentation"
		} else if ok {
			p.Message = fmt.Sprintf("unknown key; did you mean %q?", near)
		}
	}
	return api.Invalid{o.locate(p)}
}

func sameFile(a, b string) bool {
	one, _ := os.Stat(a)
	other, _ := os.Stat(b)
	return os.SameFile(one, other)
}
