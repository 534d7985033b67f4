// Package policyfile owns the policy file: reading one, writing one, and its
// JSON Schema. It opens no file that a policy names, and needs no cluster.
package policyfile

import (
	"bytes"
	_ "embed" // for Schema
	"errors"
	"fmt"
	"io"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/yamlfile"
)

// MaxPolicies is the most that one file may hold.
const MaxPolicies = 1000

// MaxSize is that of one file, and of the API's call. It has room for a project with its carried files.
const MaxSize = 8 << 20

// hints answer the keys that people bring from other tools, for which the nearest spelling would mislead.
var hints = map[string]string{
	"volumes":     "unknown key; a host's paths go in `mounts`, and data that follows the lease in `volume: {size: 20GiB}`",
	"services":    "this looks like a Compose file; name it in a policy, as in {name: app, compose: ./compose.yaml}",
	"apiVersion":  "this looks like a Kubernetes manifest; a policy begins with `name` and `image`",
	"policies":    "unknown key; put a line `---` between policies, or make the whole file a list",
	"name again":  "remove one, or put a line `---` between two policies",
	"environment": `unknown key; did you mean "env"?`,
	"entrypoint":  "unknown key; `command` is the whole command line, program included",
	"args":        "unknown key; `command` is the whole command line, arguments included",
	"cmd":         `unknown key; did you mean "command"?`,
	"healthcheck": "unknown key; a probe of the copy goes in `ready`, and one of each host's own service in `check`",
	"restart":     "unknown key; a copy that exits is always started again, so remove it",
	"port":        "unknown key; an ingress's port goes in `routes`, a bridged copy's in `ports`",
	"workdir":     `unknown key; did you mean "workingDir"?`,
	"cap_add":     `unknown key; did you mean "capabilities"?`,
	"mem_limit":   `unknown key; did you mean "memory"?`,
	"nodes":       `unknown key; did you mean "candidates"?`,
	"hosts":       `unknown key; did you mean "candidates"?`,
	"units":       `unknown key; did you mean "unit"? It takes a list`,
	"addresses":   `unknown key; did you mean "address"? It takes a list`,

	"vip":               `unknown key; did you mean "address"?`,
	"virtual_ipaddress": `unknown key; did you mean "address"?`,
	"interface":         "unknown key; the holder uses its interface on the address's subnet, so remove it",
	"priority":          "unknown key; list the nodes in `candidates`, highest priority first",
	"preempt":           "unknown key; to return to a better candidate, write `failbackAfter: 5m`",
	"nopreempt":         "unknown key; a copy stays where it is unless you give `failbackAfter`, so remove it",
	"track_script":      "unknown key; write it like `check: {exec: [/usr/local/bin/check-nginx]}`",
	"notify_master":     "unknown key; a program that routes the address goes in `addressCommand`, and a service that runs only on the holder in `unit`",

	"check.https":       "unknown key; `http` speaks no TLS, so write `tcp: 443`, or `exec: [curl, -fsSk, https://localhost/]`",
	"check.command":     "unknown key; a command goes in `exec`, as a list",
	"check.path":        "unknown key; the path is the value of `http`, as in {http: /healthz, port: 80}",
	"check.script":      "unknown key; a command goes in `exec`, as a list",
	"check.rise":        `unknown key; did you mean "successThreshold"?`,
	"check.fall":        `unknown key; did you mean "failureThreshold"?`,
	"ready.path":        "unknown key; the path is the value of `http`, as in {http: /healthz, port: 8080}",
	"ready.thresholds":  "unknown key; write `successThreshold` or `failureThreshold`",
	"ready.retries":     `unknown key; did you mean "failureThreshold"?`,
	"registry.password": "a password does not belong in a policy; store it with `incumbent secret set`, and name it in `passwordSecret`",
	"timing.name":       "unknown key; write `timing: fast`, or give the numbers",
}

// Read returns a file's policies, checked and with their defaults filled in.
// The file is called name in errors, which are an api.Invalid.
func Read(name string, r io.Reader) ([]api.Policy, error) {
	return ReadAndFill(name, r, func(*api.Policy) error { return nil })
}

// ReadAndFill is Read, and then has fill complete each policy from the files
// that it names. A problem of fill's that names no file gets its line in this one.
func ReadAndFill(name string, r io.Reader, fill func(*api.Policy) error) ([]api.Policy, error) {
	text, err := yamlfile.TextUpTo(name, r, MaxSize)
	if err != nil {
		return nil, err
	}
	docs, err := yamlfile.Parse(name, text)
	if err != nil {
		return nil, err
	}
	var items []*yamlfile.Document
	for _, doc := range docs {
		items = append(items, doc.Items()...)
	}
	switch {
	case len(items) == 0:
		return nil, api.Invalid{{File: name, Message: "the file has no policy; the least is {name: web, image: IMAGE}"}}
	case len(items) > MaxPolicies:
		return nil, api.Invalid{{File: name,
			Message: fmt.Sprintf("the file has %d policies; split it into files of at most %d", len(items), MaxPolicies)}}
	}

	var policies []api.Policy
	var bad api.Invalid
	named := map[string]int{}
	for _, item := range items {
		var file api.PolicyFile
		unread := item.Decode(&file, hints)
		p, err := policyOf(file)
		bad = append(bad, item.Check(unread, err)...)
		if first, twice := named[p.Name]; twice && p.Name != "" {
			bad = append(bad, api.Problem{File: name, Line: item.Line("name"), Path: "name",
				Message: fmt.Sprintf("the policy on line %d is also called %q; rename one", first, p.Name)})
		}
		named[p.Name] = item.Line("name")
		policies = append(policies, p)
	}
	if len(bad) > 0 {
		return nil, bad
	}
	for i, item := range items {
		err := fill(&policies[i])
		found, ok := errors.AsType[api.Invalid](err)
		if !ok {
			found.Check("compose", err)
		}
		for _, p := range found {
			if p.File == "" {
				p.File, p.Line = name, item.Line(p.Path)
			}
			bad = append(bad, p)
		}
	}
	if len(bad) > 0 {
		return nil, bad
	}
	return policies, nil
}

// policyOf checks one policy, and gives it its pins and its files.
func policyOf(file api.PolicyFile) (api.Policy, error) {
	p := file.WithDefaults()
	if p.HasGaps() {
		return p, api.Invalid{{Message: api.Incomplete}}
	}
	bad, _ := errors.AsType[api.Invalid](p.Validate())
	pins, _ := errors.AsType[api.Invalid](api.CheckPins(file.Pins))
	bad, p.Pinned = append(bad, pins...), file.Pins
	if p.Project != nil {
		p.Project = p.Project.Without(p.Secrets)
		p.Project.Carried = file.Files
		bad.Check("files", file.Files.Check(&p))
	} else if len(file.Files) > 0 {
		bad.Add("files", "these go only with the `project` that `incumbent get` prints; mount files in the Compose file")
	}
	return p, bad.Err()
}

// WriteWhole prints a policy with its project, pins and files, as YAML that Read reads back to the same.
func WriteWhole(w io.Writer, file api.PolicyFile) error {
	doc, err := yamlfile.Marshal(file)
	if err == nil {
		_, err = w.Write(doc)
	}
	return err
}

// Write prints policies as YAML, with the name of a Compose file in place of its project.
func Write(w io.Writer, policies []api.Policy) error {
	var docs [][]byte
	for _, p := range policies {
		p.Project = nil
		doc, err := yamlfile.Marshal(p)
		if err != nil {
			return err
		}
		docs = append(docs, doc)
	}
	_, err := w.Write(bytes.Join(docs, []byte("---\n")))
	return err
}

// Schema is the JSON Schema of a policy file. It is generated from api.Policy by
// a test, which keeps the generator out of the programs and fails if it is stale.
//
//go:generate go test -run TestSchemaIsCurrent -update
//go:embed policy.schema.json
var Schema string
