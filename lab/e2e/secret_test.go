package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/image"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/registry"
)

// startRegistry runs a private registry on the client host, and has the runners trust it.
func (c *cluster) startRegistry() (r *registry.Registry, stop func()) {
	c.t.Helper()
	h := c.host("client")
	r, err := registry.New(h.Addr().String(), h.Path("/srv/registry"), "/srv/registry")
	c.must(err)
	for _, node := range c.runners() {
		c.must(r.Trust(c.host(node).Path("/etc")))
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	server := h.Command(ctx, r.Command...)
	c.t.Cleanup(func() { cancel(); _ = server.Wait() })
	c.must(server.Start())
	return r, func() {
		cancel()
		labtest.Await(c.t, "the registry to be gone", func() error {
			if conn, err := h.Dial(c.ctx(), "tcp", r.Address); err == nil {
				_ = conn.Close()
				return os.ErrExist
			}
			return nil
		})
	}
}

// push uploads the workload with $VERSION set.
func (c *cluster) push(r *registry.Registry, tag, version string) {
	c.t.Helper()
	spec := image.Workload(labtest.Program(c.t, "workload"))
	spec.Tag, spec.Config.Env = tag, []string{"VERSION=" + version}
	labtest.Await(c.t, "a push", func() error {
		_, err := r.Push(c.ctx(), c.host("client").Dial, spec)
		return err
	})
}

func (c *cluster) setSecret(name, value string) {
	c.t.Helper()
	_, err := c.host("ctl").Pipe(c.ctx(), strings.NewReader(value+"\n"), "incumbent", "secret", "set", name)
	c.must(err)
}

// awaitRolledOut waits for every operation to succeed, and then for the policy's standbys.
func (c *cluster) awaitRolledOut(name string) {
	c.t.Helper()
	c.awaitOperations("every operation to succeed", func(ops []api.Operation) bool {
		return !slices.ContainsFunc(ops, func(op api.Operation) bool { return op.State != api.OperationDone })
	})
	c.awaitSettled(name)
}

// showsNone checks all that a cluster prints, logs and signs for the values.
func (c *cluster) showsNone(name string, values ...string) {
	c.t.Helper()
	shown := map[string]string{}
	for _, command := range []string{"status " + name, "nodes", "events", "ops", "why " + name, "logs " + name, "secret list"} {
		shown[command] = c.incumbent(strings.Fields(command + " --json")...)
	}
	for _, h := range c.Hosts() {
		for _, service := range h.Services() {
			shown[h.Name+"'s "+string(service)] = h.Log(service)
		}
	}
	// This node has every manifest, and is no candidate.
	shown["edge's manifests"] = c.storedManifests("edge")
	if !strings.Contains(shown["edge's manifests"], `"secretVersions"`) {
		c.t.Errorf("the manifest was not read: %s", shown["edge's manifests"])
	}
	for where, text := range shown {
		for _, value := range values {
			if strings.Contains(text, value) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(value))) {
				c.t.Errorf("%q is in %s", value, where)
			}
		}
	}
}

// storedManifests is a node's file of documents, followed by each of its strings that is base64, decoded.
func (c *cluster) storedManifests(node string) string {
	c.t.Helper()
	stored, err := os.ReadFile(c.host(node).Path("/var/lib/incumbent/documents.json"))
	c.must(err)
	all := []string{string(stored)}
	for text := range strings.SplitSeq(string(stored), `"`) {
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
			all = append(all, string(decoded))
		}
	}
	return strings.Join(all, "\n")
}

func TestPrivateImageAndRotatedSecret(t *testing.T) {
	c := start(t, mixed()...)
	r, stopRegistry := c.startRegistry()
	tag := r.Address + "/web:latest"
	c.push(r, tag, "1")
	const file, oldURL, newURL = "/srv/web.yaml", "postgres://app:first-$ecret@db/shop", "postgres://app:second-$ecret@db/shop"
	c.must(os.WriteFile(c.host("ctl").Path(file), fmt.Appendf(nil, `name: web
image: %s
registry: {username: %s, passwordSecret: registry}
secrets: {DATABASE_URL: db}
mounts: ["/lab:/lab"]
unmanagedData: [/lab]
candidates: [n1, n2, n3]
%s`, tag, registry.Username, webRoute), 0o600))
	serves := func(version, url string) {
		t.Helper()
		if gotVersion, gotURL := c.page(edgeURL+"env/VERSION"), c.page(edgeURL+"env/DATABASE_URL"); gotVersion != version || gotURL != url {
			t.Fatalf("the copy has version %q and %q, want %q and %q", gotVersion, gotURL, version, url)
		}
	}

	apply := []string{"env", "COLUMNS=999", "incumbent", "apply", "-f", file}
	c.setSecret("registry", "a wrong password")
	c.refused("ctl", "", apply, "secret set db")
	c.setSecret("db", oldURL)
	c.refused("ctl", "", apply, "registry login")
	c.setSecret("registry", registry.Password)
	c.incumbent("apply", "-f", file, "--wait")
	c.awaitRolledOut("web")
	first := c.awaitCopy("web", 0)
	serves("1", oldURL)
	c.refused("ctl", "", []string{"incumbent", "secret", "rm", "db"}, "in use by web")
	c.setSecret("db", oldURL)
	c.reapplyingTouchesNothing("web", file, 10)
	c.Keeps(first, 0)

	// The tag moves on, and the containers that the new secret brings keep to the digest.
	c.push(r, tag, "2")
	before := map[string]string{}
	for _, node := range c.runners() {
		before[node] = c.containers(node)[0]
	}
	load := c.load(edgeURL)
	c.setSecret("db", newURL)
	second := c.AwaitSuccessor(first)
	c.awaitRolledOut("web")
	c.failedNoRequest(load)
	serves("1", newURL)
	for _, node := range c.runners() {
		if now := c.containers(node); len(now) != 1 || now[0] == before[node] {
			t.Errorf("%s had the container %s, and has %v", node, before[node], now)
		}
	}

	c.incumbent("apply", "-f", file, "--wait")
	c.awaitRolledOut("web")
	holder := c.AwaitSuccessor(second)
	serves("2", newURL)
	c.showsNone("web", oldURL, newURL, registry.Password, "a wrong password")

	// With no registry, a standby of each runtime takes over, and a rebooted host is a standby again.
	stopRegistry()
	if out, _ := c.try("ctl", "", apply...); !strings.Contains(out, "unchanged") || !strings.Contains(out, string(api.CodeImageUnresolved)) {
		t.Errorf("with the registry down, apply printed:\n%s", out)
	}
	for range 2 {
		h := c.host(holder.Node)
		c.must(h.Kill())
		holder = c.AwaitTakeover(holder)
		serves("2", newURL)
		c.must(h.Boot(c.ctx()))
		c.awaitPlacement("ctl", "web", h.Name, api.PlacementStandby)
	}
}
