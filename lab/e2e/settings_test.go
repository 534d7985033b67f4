package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// planted is in every value that no bystander may see.
var planted = regexp.MustCompile(`planted-[a-z]+`)

var base64Text = regexp.MustCompile(`"[A-Za-z0-9+/]{12,}={0,2}"`)

// findPlanted also looks inside JSON's base64, at any depth.
func findPlanted(text string) string {
	found := planted.FindString(text)
	for _, quoted := range base64Text.FindAllString(text, -1) {
		if decoded, err := base64.StdEncoding.DecodeString(strings.Trim(quoted, `"`)); err == nil && found == "" {
			found = findPlanted(string(decoded))
		}
	}
	return found
}

// plantedOn searches all that Incumbent keeps on the hosts, but for its programs and the named files.
func (c *cluster) plantedOn(hosts []string, except ...string) error {
	for _, name := range hosts {
		h := c.host(name)
		for _, dir := range []string{h.Path("/var/lib/incumbent"), h.LivePath("/run/incumbent")} {
			if err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.Type().IsRegular() || strings.Contains(path, "/releases/") || slices.Contains(except, entry.Name()) {
					return err
				}
				text, err := os.ReadFile(path)
				if found := findPlanted(string(text)); found != "" {
					return fmt.Errorf("%s is in %s", found, path)
				}
				return err
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) awaitNonePlanted(hosts []string, except ...string) {
	c.t.Helper()
	labtest.Await(c.t, fmt.Sprint("no settings on ", hosts), func() error { return c.plantedOn(hosts, except...) })
}

// tellsNonePlanted searches status, events, operations and the daemons' logs.
func (c *cluster) tellsNonePlanted() {
	c.t.Helper()
	told := map[string]string{"events": c.incumbent("events", "--json"), "operations": c.incumbent("ops", "--json")}
	for _, name := range append(c.runners(), "ctl", "edge") {
		told[name+"'s status"] = c.run(name, "incumbent", "status", "--json")
		told[name+"'s log"] = c.host(name).Log(lab.ServiceDaemon)
	}
	for where, text := range told {
		if found := findPlanted(text); found != "" {
			c.t.Errorf("%s is in %s:\n%s", found, where, text)
		}
	}
}

// plantProject writes a Compose project with settings of every kind, and returns its policy.
func (c *cluster) plantProject(version string) string {
	c.t.Helper()
	c.run("ctl", "mkdir", "-p", "/srv/deploy")
	for name, text := range map[string]string{
		".env":    "DB_PASSWORD=planted-stale\nTOKEN=planted-dotenv\n",
		"app.env": "FROM_FILE=planted-file\n",
		"compose.yaml": `services:
  app:
    image: ` + labtest.Image + `
    command: [/workload, --name, planted-command]
    env_file: app.env
    environment: {URL: "postgres://shop:${DB_PASSWORD}@db", TOKEN: "${TOKEN}", VERSION: "` + version + `"}
    labels: {key: planted-label}
    healthcheck: {test: [CMD, /workload, get, "http://127.0.0.1:8080/healthz?planted-health"], interval: 100ms, retries: 2}
    configs: [conf]
    ports: ["8001:8080"]
    volumes: ["/lab:/lab"]
  side: {image: ` + labtest.Image + `, command: [/workload, --dir, /dev/shm], ports: ["8002:8080"]}
configs: {conf: {content: planted-config}}
`,
	} {
		c.must(os.WriteFile(c.host("ctl").Path("/srv/deploy/"+name), []byte(text), 0o644))
	}
	return "name: shop\ncompose: /srv/deploy/compose.yaml\nsecrets: {DB_PASSWORD: db}\nunmanagedData: [/lab]\ncandidates: [n1, n2]\nwitness: edge\nstopTimeout: 1s\n"
}

func (c *cluster) hasVariable(node string, port int, name, want string) {
	c.t.Helper()
	if got := c.page(fmt.Sprintf("http://%s:%d/env/%s", node, port, name)); got != want {
		c.t.Errorf("on %s:%d, %s is %q, want %q", node, port, name, got, want)
	}
}

func TestSettingsReachOnlyCandidatesAndAreToldToNobody(t *testing.T) {
	c := start(t, mixed()...)
	const password = "planted-secret ${TOKEN}"
	c.setSecret("db", password)
	c.apply(c.plantProject("1"), "--wait")
	c.awaitSettled("shop")
	c.hasVariable("n1", 8001, "URL", "postgres://shop:"+password+"@db")
	c.hasVariable("n1", 8002, "DB_PASSWORD", "")

	// Each of these fails with an error that would quote it.
	idle := "image: " + labtest.Image + "\ncandidates: [n2]\nstopTimeout: 1s\n"
	const quick = "interval: 50ms, startTimeout: 300ms}\n"
	failing := map[string]struct{ lines, says string }{
		"start": {idle + "command: [/planted-program]\n", "cannot be run"},
		"exec":  {idle + "command: [/workload, --port, '0', --dir, /dev/shm]\nready: {exec: [/planted-check], " + quick, "the check in"},
		"http":  {idle + "command: [/workload, --port, '0', --dir, /dev/shm]\nready: {http: '/?planted-query', port: 9, " + quick, "the HTTP check"},
		"disk":  {idle + "volume: {driver: exec, device: /dev/none, path: /d, attach: [ls, /planted-attach], detach: ['true']}\n", "the volume's command"},
	}
	for name, f := range failing {
		c.apply("name: " + name + "\n" + f.lines)
	}
	for name, f := range failing {
		c.awaitStatus("edge", name, "it to fail", func(s api.PolicyStatus) bool {
			text, _ := json.Marshal(s)
			return strings.Contains(string(text), f.says)
		})
	}
	c.tellsNonePlanted()
	c.must(c.plantedOn([]string{"edge", "n3"}))
	if c.plantedOn([]string{"n1"}) == nil {
		t.Error("the search finds nothing even on a candidate")
	}
	for name := range failing {
		c.incumbent("delete", name)
	}

	// n2 is off during an apply, and then has only nodes that cannot read the settings to get them from.
	c.stopService("n2", lab.ServiceDaemon)
	c.apply(c.plantProject("2"), "--wait")
	last := c.awaitCopy("shop", 0)
	c.stopService("ctl", lab.ServiceDaemon)
	c.must(c.host("n1").Kill())
	c.startService("n2", lab.ServiceDaemon)
	c.AwaitTakeover(last)
	c.hasVariable("n2", 8001, "VERSION", "2")
	c.hasVariable("n2", 8001, "URL", "postgres://shop:"+password+"@db")

	c.startService("ctl", lab.ServiceDaemon)
	c.must(c.host("n1").Boot(c.ctx()))
	c.awaitSettled("shop")
	c.incumbent("delete", "shop")
	c.incumbent("secret", "rm", "db")
	c.awaitNonePlanted([]string{"ctl", "edge", "n1", "n2", "n3"})
	c.tellsNonePlanted()
}
