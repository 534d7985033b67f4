package e2e

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// siteCompose runs nginx as nobody, from a carried script, with a carried config, site and secret.
const siteCompose = `name: site
services:
  app: {image: ` + labtest.Image + `, volumes: ["/lab:/lab"]}
  front:
    image: lab.invalid/nginx:1
    entrypoint: /start.sh
    user: "65534:65534"
    stop_signal: SIGQUIT
    secrets: [key]
    volumes: ["./start.sh:/start.sh:ro", "./nginx.conf:/etc/nginx.conf:ro", "./site:/site:ro", "/srv/uploads:/site/new/uploads:ro"]
secrets:
  key: {file: /srv/key}
`

const siteConfig = `daemon off;
pid /tmp/nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path /tmp/body;
    proxy_temp_path /tmp/proxy;
    fastcgi_temp_path /tmp/fastcgi;
    uwsgi_temp_path /tmp/uwsgi;
    scgi_temp_path /tmp/scgi;
    server {
        listen 80;
        root /site;
        location /key { root /run/secrets; }
    }
}
`

// filesWith lists a host's files, on its disk or in its /run, that have any of the texts.
func (c *cluster) filesWith(host string, texts ...string) (found []string) {
	c.t.Helper()
	for _, root := range []string{c.host(host).Path("/"), c.host(host).LivePath("/run")} {
		c.must(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				content, _ := os.ReadFile(path) // A temporary file may be gone.
				for _, text := range texts {
					if bytes.Contains(content, []byte(text)) {
						found = append(found, path)
					}
				}
			}
			return nil
		}))
	}
	return found
}

func TestAProjectsFilesReachItsCandidatesAlone(t *testing.T) {
	c := start(t, lab.Standard(lab.Docker, lab.Containerd, lab.Containerd)...)
	c.loadInstalled("lab.invalid/nginx:1", "nginx", "/bin/sh")
	write := func(host, name, text string, mode os.FileMode) {
		path := c.host(host).Path(name)
		c.must(os.MkdirAll(filepath.Dir(path), 0o755))
		c.must(os.WriteFile(path, []byte(text), mode))
	}
	for _, node := range []string{"n1", "n2"} {
		write(node, "/srv/uploads/whose", node, 0o644)
		// As on most distributions.
		c.run(node, "mount", "-o", "remount,noexec", "/run")
	}
	key, noise := rand.Text(), make([]byte, api.MaxCarriedSize-4096)
	_, _ = rand.Read(noise) // It never fails.
	write("ctl", "/srv/site/policy.yaml", "name: site\ncompose: ./compose.yaml\ncandidates: [n1, n2]\nunmanagedData: [/lab]\n"+
		"routes: [{listen: 80, port: 80, service: front}]\n", 0o644)
	write("ctl", "/srv/site/compose.yaml", siteCompose, 0o644)
	write("ctl", "/srv/site/nginx.conf", siteConfig, 0o644)
	write("ctl", "/srv/site/start.sh", "#!/bin/sh\nexec nginx -e /tmp/errors -c /etc/nginx.conf\n", 0o755)
	write("ctl", "/srv/site/site/pages/first", "one", 0o644)
	write("ctl", "/srv/site/site/noise", string(noise), 0o644)
	write("ctl", "/srv/key", key, 0o400)
	c.run("ctl", "sh", "-ec", "chown 65534 /srv/key; ln -s pages/first /srv/site/site/link")
	serves := func(node, page string) {
		t.Helper()
		for path, want := range map[string]string{"link": page, "key": key, "new/uploads/whose": node} {
			if got := c.page(edgeURL + path); got != want {
				t.Fatalf("/%s is %q, want %q", path, got, want)
			}
		}
	}

	// n2 can get the files only from n1, over the mesh.
	c.must(c.Partition([]string{"ctl"}, []string{"n2"}))
	c.incumbent("apply", "-f", "/srv/site/policy.yaml")
	c.awaitSettled("site")
	first := c.awaitCopy("site", 0)
	serves(first.Node, "one")
	c.run("ctl", "sh", "-ec", "cp -R /srv/site /srv/clone; touch /srv/key")
	c.reapplyingTouchesNothing("site", "/srv/clone/policy.yaml", 1)
	c.awaitIdle() // or the create would give way to the rollout

	write("ctl", "/srv/site/site/pages/first", "two", 0o644)
	c.incumbent("apply", "-f", "/srv/site/policy.yaml")
	second := c.AwaitSuccessor(first)
	c.awaitRolledOut("site")
	serves(second.Node, "two")

	stored, err := os.ReadFile(c.host("n1").Path(documentsFile))
	c.must(err)
	packed := regexp.MustCompile(`"value":"([^"]{200})`).FindSubmatch(stored)
	if packed == nil || len(c.filesWith("n2", key)) == 0 {
		t.Fatal("the search does not find the files on a candidate")
	}
	for _, host := range []string{"edge", "n3"} {
		if found := c.filesWith(host, key, string(packed[1])); len(found) > 0 {
			t.Errorf("%s is no candidate, and has the files in %v", host, found)
		}
	}
	shown := c.incumbent("validate", "-f", "/srv/site/policy.yaml", "--json") + c.incumbent("status", "site", "--json") +
		c.incumbent("events", "--json") + c.storedManifests("edge")
	encoded, _ := json.Marshal([]byte(key))
	if strings.Contains(shown, key) || strings.Contains(shown, string(encoded)) {
		t.Errorf("the secret's file is in %s", shown)
	}

	c.must(c.host("n2").Heal())
	second = c.secondDay(second, key, serves)

	c.must(c.host("ctl").Kill())
	c.must(c.host(second.Node).Kill())
	serves(c.AwaitTakeover(second).Node, "two")
}
