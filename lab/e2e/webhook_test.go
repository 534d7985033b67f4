package e2e

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// hookPost is one post as the receiver saw it.
type hookPost struct {
	api.Event
	Text   string `json:"text"`
	header http.Header
	body   []byte
	came   time.Time
	hung   bool
}

// hookReceiver serves a webhook on the client's host.
type hookReceiver struct {
	url string

	mu    sync.Mutex
	posts []hookPost
	// hangs is the address whose posts get no answer.
	hangs string
}

func (c *cluster) receiveWebhook() *hookReceiver {
	h := &hookReceiver{url: fmt.Sprintf("http://%s:8099/planted-token", c.host("client").IPv4())}
	c.must(c.host("client").Serve(c.t.Context(), 8099, h))
	return h
}

func (h *hookReceiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p := hookPost{header: r.Header, came: time.Now()}
	p.body, _ = io.ReadAll(r.Body)
	if json.Unmarshal(p.body, &p) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	h.mu.Lock()
	p.hung = strings.HasPrefix(r.RemoteAddr, h.hangs+":")
	h.posts = append(h.posts, p)
	h.mu.Unlock()
	if p.hung {
		<-r.Context().Done()
	}
}

func (h *hookReceiver) all() []hookPost {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.posts)
}

// hangPosts leaves a host's posts to the webhook unanswered.
func (c *cluster) hangPosts(host string, h *hookReceiver) (heal func()) {
	set := func(address string) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.hangs = address
	}
	set(c.host(host).IPv4().String())
	return func() { set("") }
}

func (c *cluster) awaitPost(h *hookReceiver, kind api.EventType) (found hookPost) {
	c.t.Helper()
	labtest.Await(c.t, "a post of "+string(kind), func() error {
		for _, found = range h.all() {
			if found.Type == kind {
				return nil
			}
		}
		return errors.New("none has come")
	})
	return found
}

func TestTheWebhookTellsOfTheLeadersOwnDeath(t *testing.T) {
	hosts := threeControllers()
	hosts[0].Roles = append(slices.Clone(hosts[0].Roles), "runner")
	hosts[0].Runtime = lab.Containerd
	c := start(t, hosts...)
	run := c.serve("candidates: [ctl, n1, n2]")
	hook := c.receiveWebhook()
	if leader := c.awaitSpare("n3"); leader != "ctl" {
		t.Fatalf("%s leads", leader)
	}

	shown, status := c.try("n2", strings.Replace(hook.url, "8099", "8098", 1)+"\n", "incumbent", "webhook", "set", "-")
	refused, failed := c.try("n2", "", "incumbent", "webhook", "test")
	if status != 0 || failed != 1 || !strings.Contains(refused, "from ctl: connection refused") {
		t.Errorf("set: %d, %s\ntest: %d, %s", status, shown, failed, refused)
	}
	shown += refused + c.run("n2", "incumbent", "webhook", "show")
	shown += c.run("n1", "incumbent", "webhook", "set", hook.url) + c.run("n1", "incumbent", "webhook", "test")
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(c.run("n1", "incumbent", "webhook", "secret"), "whsec_"))
	c.must(err)
	poll(c, "no event to wait", func(w api.Webhook) bool { return w.Waiting == 0 }, c.api("n1").Webhook)

	c.hangPosts("ctl", hook)
	c.run("n1", "incumbent", "api-token", "create", "ci")
	c.awaitPost(hook, api.EventAPITokenCreated)
	killed := time.Now()
	c.must(c.host("ctl").Kill())
	failover := c.awaitPost(hook, api.EventLeaseFailover)
	if failover.FromNodeID != "ctl" || !strings.Contains(failover.Text, "took over from ctl") || failover.came.Sub(killed) > 10*time.Second {
		t.Errorf("after %v came %s", failover.came.Sub(killed), failover.body)
	}
	c.awaitPost(hook, api.EventNodeOffline)
	c.explainsTakeover("n3", run, c.AwaitTakeover(run))

	var taken []uint64
	for _, p := range hook.all() {
		t.Logf("%v: %s", p.came.Sub(killed).Round(time.Millisecond), p.Text)
		mac := hmac.New(sha256.New, key)
		fmt.Fprintf(mac, "%s.%s.%s", p.header.Get("webhook-id"), p.header.Get("webhook-timestamp"), p.body)
		if p.header.Get("webhook-signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) || p.header.Get("Incumbent-Event-Id") != fmt.Sprint(p.ID) {
			t.Errorf("%s has the headers %v", p.body, p.header)
		}
		if !p.hung && p.ID != 0 {
			taken = append(taken, p.ID)
		}
	}
	if first := c.awaitPost(hook, api.EventSettingsChanged).ID; !slices.IsSorted(taken) || len(slices.Compact(taken)) != int(slices.Max(taken)-first)+1 {
		t.Errorf("the receiver took the events %v", taken)
	}
	shown += c.run("n2", "incumbent", "webhook", "show")
	t.Log(shown)
	shown += c.run("n3", "incumbent", "events", "--json")
	for _, name := range []string{"ctl", "n1", "n2"} {
		shown += c.host(name).Log(lab.ServiceDaemon)
	}
	if strings.Contains(shown, "planted-token") {
		t.Error("the URL was shown or logged")
	}
}

func TestAConfigThatAFullDiskCannotSaveKeepsNoControllerFromLeading(t *testing.T) {
	c := start(t, lab.Standard()[0])
	c.smallDisk("ctl")
	free, ctl := c.fillDisk("ctl"), c.api("ctl")
	for n := 0; ; n++ {
		_, err := ctl.SetSecret(c.ctx(), fmt.Sprint("s", n), []byte(strings.Repeat("x", api.MaxSecretSize)))
		if api.CodeOf(err) == api.CodeStateDiskFull {
			break
		}
		c.must(err)
	}
	c.editConfig("ctl", func(s *config.Config) { s.SettleTime = api.Duration(time.Minute) })
	c.incumbent("ops")
	if events := c.incumbent("events"); strings.Contains(events, "settleTime") {
		t.Fatalf("the disk had room:\n%s", events)
	}
	free()
	poll(c, "the config to be taken", func(all []api.Event) bool {
		return slices.ContainsFunc(all, func(e api.Event) bool { return e.Type == api.EventSettingsChanged })
	}, func(ctx context.Context) ([]api.Event, error) { return ctl.Events(ctx, api.EventQuery{}) })
}
