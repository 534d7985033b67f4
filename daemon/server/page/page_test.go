package page

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/browser"
)

// node serves the page with answers that a lab cluster gave. To save them
// afresh, run `go test ./lab/browser -update`.
type node struct {
	*browser.Tab
	t *testing.T

	mu       sync.Mutex
	overview api.Overview
	// onLoad is told when the page itself is fetched.
	onLoad func()
}

func (n *node) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	n.locked(func() { _ = json.NewEncoder(w).Encode(n.overview) })
}

func (n *node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

// answer makes a sample the cluster's state, after an edit.
func (n *node) answer(sample string, edit func(*api.Overview)) {
	n.t.Helper()
	var overview api.Overview
	text, err := os.ReadFile("testdata/" + sample + ".json")
	if err == nil {
		err = json.Unmarshal(text, &overview)
	}
	if err != nil {
		n.t.Fatal(err)
	}
	if edit != nil {
		// The lab's only ingress and its host's load would colour every case.
		for i := range overview.Policies {
			p := &overview.Policies[i]
			p.Warnings, p.Answers.Survives = []api.Reason{}, api.Answer{Text: "yes", Tone: api.ToneGood}
		}
		for i := range overview.Nodes {
			overview.Nodes[i].Warnings = []api.Reason{}
		}
		edit(&overview)
	}
	n.locked(func() { n.overview = overview })
}

func TestChromiumDrawsALabsAnswers(t *testing.T) {
	n := &node{t: t, onLoad: func() {}}
	mux := http.NewServeMux()
	Register(mux)
	mux.Handle("/v1/", n)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/" {
			n.locked(func() { n.onLoad() })
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	n.Tab = browser.Start(t)
	n.answer("healthy", nil)
	n.Open(server.URL)
	// One browser serves them all, since it is slow to start.
	for _, step := range []func(*node){fitsEveryScreen, showsALeavingPolicy, showsAFailoverAtRisk, showsTheControllers, showsAMirror, keepsTextAsText, reloadsForAnotherRelease} {
		n.answer("healthy", nil)
		step(n)
	}
}

func fitsEveryScreen(n *node) {
	long := func(o *api.Overview) {
		text, _ := json.Marshal(o)
		renamed := strings.NewReplacer(`"n2"`, `"database-frankfurt-rack-12-host-0003"`, `"web"`, `"`+strings.Repeat("w", 40)+`"`).Replace(string(text))
		_ = json.Unmarshal([]byte(renamed), o)
	}
	for _, c := range []struct {
		name, sample, says string
		edit               func(*api.Overview)
	}{
		{"healthy", "healthy", "5 nodes answer", nil},
		{"draining", "draining", "not renewing", nil},
		{"takeover", "takeover", "n1 does not answer", nil},
		{"no-controller", "no-controller", "changes wait", nil},
		{"long-names", "takeover", "database-frankfurt", long},
	} {
		n.answer(c.sample, c.edit)
		n.See("main", c.says)
		for width, scheme := range map[int64]string{1280: "light", 360: "dark"} {
			n.Show(width, 700, scheme)
			n.Expect("document.documentElement.scrollWidth", fmt.Sprint(width))
			n.Expect("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] > 128", fmt.Sprint(scheme == "light"))
			n.Expect("document.querySelector('.plot').clientWidth > 180", "true")
			n.Picture(c.name, scheme)
		}
	}
	n.Show(1280, 700, "dark")
}

func showsALeavingPolicy(n *node) {
	n.answer("healthy", func(o *api.Overview) {
		p := &o.Policies[0]
		p.Headrooms, p.Lease.Mode = []api.Headroom{}, api.LeaseModeClosing
		p.Lease.Reason = &api.Reason{Code: api.CodeInsufficientVoters, Message: "too few nodes can vote"}
		p.Lease.RetainedHolders = []api.Retained{{HolderNodeID: "n2", Confirmed: true}}
	})
	n.See("[data-fact=Mode]", "closing")
	n.See(".note", "too few nodes can vote insufficient_voters")
	n.See(`[data-fact="Kept serving"]`, "n2 confirmed")
	n.Click("[data-action=Settings]")
	n.Picture("settings")
	n.Press(kb.Escape)
}

func showsAFailoverAtRisk(n *node) {
	n.answer("healthy", func(o *api.Overview) {
		p, drained := &o.Policies[1], &api.Reason{Code: api.CodeDrained, Message: "if n1 dies, no other candidate can take over"}
		p.Failover, p.Placements[1].NotReady = api.Failover{State: api.FailoverAtRisk, Standbys: []string{}, Reason: drained}, drained
		p.Answers.Survives = api.Answer{Text: "not if n1 dies", Tone: api.ToneDoubtful}
	})
	n.See("h1.warn", "serving")
	n.See(".verdict .warn", "web may not survive losing a host")
	n.See("[data-policy=web] [data-answer=survives].warn", "not if n1 dies")
	n.See(`[data-fact="Not ready"]`, "n2 drained")
	n.See(".note.warn", "if n1 dies")
}

func showsTheControllers(n *node) {
	const green = "document.querySelectorAll('h1.good, .controllers .good').length"
	three := func(c api.Controllers) func(*api.Overview) {
		return func(o *api.Overview) {
			o.Controllers, o.Controllers.Warnings = c, []api.Reason{}
			for i := range o.Nodes {
				node := &o.Nodes[i]
				node.Leader, node.ControllerVoter = node.Name == c.Leader, slices.Contains([]string{"ctl", "n1", "n2"}, node.Name)
			}
		}
	}
	n.answer("healthy", func(*api.Overview) {})
	n.See("[data-controllers=single]", "ctl leads alone")
	n.See("h1.good", "serving")
	n.Expect("document.querySelectorAll('.controllers .good, .controllers .note').length", "0")

	n.answer("healthy", three(api.Controllers{State: api.ControllersReady, Leader: "n1", Spare: 1, Summary: "n1 leads; changes survive the loss of 1 more host"}))
	n.See(".controllers .good", "n1 leads; changes survive the loss of 1 more host")
	n.See("[data-node=n1] .badge", "leader")
	n.See("[data-node=n2] .badge", "voter")
	n.Expect("document.querySelectorAll('[data-node=n3] .badge').length", "0")
	n.Expect(green, "2")
	n.Picture("controllers")

	for state, tone := range map[api.ControllersState]string{api.ControllersAtRisk: "warn", api.ControllersUnknown: "warn", api.ControllersDown: "bad"} {
		n.answer("healthy", three(api.Controllers{
			State: state, Leader: "n1", Summary: "n1 leads", Reason: &api.Reason{Message: "n2 is drained"}, Remedy: "run `incumbent undrain n2`",
		}))
		n.See(fmt.Sprintf("[data-controllers=%s] .note.%s", state, tone), "n2 is drained; run incumbent undrain n2")
		n.Expect(green, "0")
		n.Picture("controllers", string(state))
	}
}

// mirror gives web, which n1 holds, a mirror in some state. Its peer is n3, and n2 is a spare.
func mirror(data api.DataStatus, peer api.Replica) func(*api.Overview) {
	return func(o *api.Overview) {
		p := &o.Policies[1]
		p.Data, p.Answers.DataSafe = data, api.Answer{Text: "yes, on n1 and n3", Tone: api.ToneGood}
		for i, r := range []api.Replica{{State: "up_to_date", Promotable: true}, {State: "absent", Why: "it has no copy of the data"}, peer} {
			p.Placements[i].Replica = &r
		}
		if p.Failover.Standbys = []string{"n3"}; data.Reason != nil {
			p.Failover.Standbys, p.Answers.DataSafe = []string{}, api.Answer{Text: "no, only on n1", Tone: api.ToneDoubtful}
			p.State, p.Warnings = api.StateDegraded, []api.Reason{*data.Reason}
		}
	}
}

func showsAMirror(n *node) {
	const green = "document.querySelectorAll('h1.good, [data-policy=web].good, [data-policy=web] [data-answer=dataSafe].good').length"
	n.answer("healthy", mirror(api.DataStatus{State: api.DataProtected, InSync: []string{"n1", "n3"}}, api.Replica{State: "up_to_date", Promotable: true}))
	n.See("[data-answer=dataSafe]", "yes, on n1 and n3")
	n.Expect(green, "3")
	n.Expect("document.querySelector('[data-policy=web] [data-fact=Standbys] dd').textContent", "n3")
	n.Click("[data-policy=web] [data-action=Move]")
	n.See("dialog", "must be filled with the data first")
	n.Expect("document.querySelector('dialog [name=to]:checked').value", "n3")
	n.Press(kb.Escape)

	filling := &api.Reason{Code: api.CodeDataSyncing, Message: "only n1 has the data until n3 has been filled"}
	n.answer("healthy", mirror(api.DataStatus{State: api.DataSyncing, InSync: []string{"n1"}, SyncPercent: new(0), Reason: filling},
		api.Replica{State: "inconsistent", Why: "its copy has not been filled yet"}))
	n.See("[data-answer=dataSafe].warn", "no, only on n1")
	n.See(".verdict .warn", "web has data that is not safe")
	n.See("[data-fact=Mirror]", "n3 inconsistent: its copy has not been filled yet")
	n.See(".note", filling.Message)
	n.Expect(green, "0")
	n.Expect("document.querySelector('[data-policy=web] [data-fact=Standbys] dd').textContent", "none")
	n.Picture("mirror")

	broken := &api.Reason{Code: api.CodeMirrorFailed, Message: "cannot attach the mirror: <img src=x> /var/lib/" + strings.Repeat("long", 30)}
	n.answer("healthy", mirror(api.DataStatus{State: api.DataDegraded, InSync: []string{"n1"}, Reason: &api.Reason{Message: "only n1 has the data"}},
		api.Replica{State: "detached", Why: broken.Message, Problem: broken}))
	n.See("[data-fact=Mirror] .bad", broken.Message)
	n.Expect(green, "0")
	n.Show(360, 700, "dark")
	n.Expect("document.documentElement.scrollWidth", "360")
	n.Show(1280, 700, "dark")
}

func keepsTextAsText(n *node) {
	const markup = `"><img src=x onerror="window.ran=1"><script>window.ran=1</script>`
	n.answer("takeover", func(o *api.Overview) {
		p := &o.Policies[1]
		p.Name, p.Workload, p.Tenures[0].Ended, o.Nodes[0].Addresses = markup, markup, markup, []string{markup}
		p.Warnings = []api.Reason{{Code: markup, Message: "the copy said `" + markup + "`"}}
	})
	for _, where := range []string{"h3", ".workload", ".note code", ".note small"} {
		n.See(where, markup)
	}
	n.Expect("[window.ran, document.querySelectorAll('main img, main script').length]", ",0")
}

func reloadsForAnotherRelease(n *node) {
	loaded := make(chan struct{})
	n.locked(func() { n.overview.Version, n.onLoad = "another", sync.OnceFunc(func() { close(loaded) }) })
	select {
	case <-loaded:
	case <-time.After(time.Minute):
		n.t.Error("the page kept the files of the former release")
	}
}
