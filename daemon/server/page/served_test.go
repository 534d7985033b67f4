package page_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab/browser"
	"github.com/incumbent-ha/incumbent/lease"
)

// visit is a tab on the real server, over TLS.
type visit struct {
	*browser.Tab
	*script
	t       *testing.T
	address string
	stop    func()
}

func (v *visit) serve() {
	l, err := net.Listen("tcp", v.address)
	if err != nil {
		v.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(v.t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.New(backend{script: v.script}, slog.New(slog.DiscardHandler)).ServeTCP(ctx, l, true); err != nil {
			v.t.Error(err)
		}
	}()
	v.address, v.stop = l.Addr().String(), func() { cancel(); <-done }
}

// begin loads the page afresh, on a cluster that is healthy but for one change.
func (v *visit) begin(token string, bend func(*facts)) {
	v.edit(func(f *facts) {
		*f = healthy()
		bend(f)
	})
	v.stop() // A server remembers reports.
	v.serve()
	v.Open("about:blank")
	v.Open("https://" + v.address + "/#token=" + token)
}

func asItIs(*facts) {}

func (v *visit) press(policy, action string) {
	v.t.Helper()
	if v.Eval(fmt.Sprintf("document.querySelector('[data-policy=%s] .details')", policy)) == "null" {
		v.Click(fmt.Sprintf("[data-policy=%s] .row", policy))
	}
	v.Click(fmt.Sprintf("[data-policy=%s] [data-action=%s]", policy, action))
}

// sent waits for the calls that the controller should have had.
func (v *visit) sent(want ...string) {
	v.t.Helper()
	v.AwaitAnswers()
	if got := read(v.script, func() []string { return v.changes }); strings.Join(got, "\n") != strings.Join(want, "\n") {
		v.t.Errorf("the page sent %q, want %q", got, want)
	}
}

func (v *visit) pictures(name string) {
	for _, scheme := range []string{"dark", "light"} {
		for _, width := range []int64{390, 1280} {
			v.Show(width, 800, scheme)
			v.Expect("document.documentElement.scrollWidth", fmt.Sprint(width))
			v.Picture(name, fmt.Sprint(width), scheme)
		}
	}
}

const (
	rows    = "[...document.querySelectorAll('[data-policy]')].map(e => e.dataset.policy)"
	offered = "document.querySelectorAll('[data-action]:not([aria-disabled]), dialog .primary:not([aria-disabled])').length"
)

func TestChromiumOverTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // for its certificate
	donor.Close()
	v := &visit{Tab: browser.Start(t, donor.Certificate()), script: &script{certificate: &donor.TLS.Certificates[0]}, t: t, address: "127.0.0.1:0"}
	v.serve()
	t.Cleanup(func() { v.stop() })
	// One browser serves them all, since it is slow to start.
	for _, step := range []func(*visit){
		putsTroubleFirst, filters, keepsTheFocus, showsACrashToEachToken, saysWhyNothingCanChange, followsAMove,
		offersNoMoveToNowhere, leavesALaterDialogAlone, sendsOnlyWhatChanged, foretellsADrain, waitsBeforeBlamingAPort,
	} {
		step(v)
	}
}

func fourDown(f *facts) {
	for _, name := range []string{"mail", "shop", "wiki"} {
		f.crash(name)
	}
	for id := n1; id <= n3; id++ {
		f.end("queue", id, api.CodeHandoff)
		f.on(id, "queue").Lacks = cluster.Lacks{{Code: api.CodePortTaken, Severity: cluster.Blocking, Message: "port 5672 is taken by another program"}}
	}
	f.manifest("vpn").Lease.Candidates = []lease.NodeID{n2}
}

func putsTroubleFirst(v *visit) {
	v.begin("reader", asItIs)
	v.See("h1.good", "All 25 policies are serving")
	v.begin("root", fourDown)
	v.See("h1.bad", "4 policies are down: mail, queue, shop and wiki")
	v.See(".verdict .warn", "vpn may not survive losing a host")
	v.Expect(rows+".slice(0, 6)", "mail,queue,shop,wiki,vpn,api")
	v.See("[data-policy=queue] .why", "port 5672 is taken")
	v.pictures("four-down")
	v.Expect("document.documentElement.scrollHeight < 1500", "true")

	const inSight = "(box => box.top >= 0 && box.bottom <= innerHeight)(document.querySelector(%q).getBoundingClientRect())"
	v.Show(390, 800, "light")
	v.Expect(fmt.Sprintf(inSight, "[data-policy=wiki]"), "true")
	v.Eval("scrollTo(0, 500)")
	v.Expect(fmt.Sprintf(inSight, "nav")+" && !"+fmt.Sprintf(inSight, ".nodes"), "true")
	v.Click("nav [href='#nodes']")
	v.Await(fmt.Sprintf(inSight, ".nodes"))
	v.Show(1280, 800, "light")
}

func filters(v *visit) {
	for text, want := range map[string]string{
		"Down": "mail,queue,shop,wiki", "at risk": "vpn", "trouble i": "mail,wiki", "re": "registry,reports", "n1 ap": "api", "stopped": "",
	} {
		v.Eval("(field => (field.focus(), field.select()))(document.getElementById('filter'))")
		v.Press(text)
		v.Expect(rows, want)
	}
	v.Press("x")
	v.See(".empty", "No policy matches")
	v.Press(kb.Tab + kb.Enter)
	v.Expect(rows+".length + document.activeElement.id + document.activeElement.value", "25filter")
}

func keepsTheFocus(v *visit) {
	const focused = "document.activeElement.ariaLabel"
	v.Press(strings.Repeat(kb.Tab, 6) + kb.Enter + kb.Tab + kb.ArrowLeft)
	v.See("[data-policy=api] .axis", "1 d ago")
	v.Press(kb.Tab)
	v.Expect(focused, "Move: api")
	v.edit(func(f *facts) { f.crash("web"); f.on(n1, "api").Copy.Ready = false })
	v.Await(rows + ".slice(3, 6).join() === 'web,wiki,api'")
	v.Expect(focused, "Move: api")
	v.edit(func(f *facts) { f.refusal = api.Errorf(api.CodeBusy, "api is busy").WithRemedy("see `incumbent ops`") })
	v.Press(kb.Enter + kb.ArrowDown + kb.Enter)
	v.See("dialog [role=alert]", "api is busy; see incumbent ops")
	v.sent(`move {"policy":"api","to":"n3"}`)
	v.Press(kb.Escape)
	v.Await(focused + " === 'Move: api'")
}

func showsACrashToEachToken(v *visit) {
	const line = `<img src=x onerror="window.ran=1"> no route to the database`
	v.begin("wrong", func(f *facts) { fourDown(f); f.output = "starting\n\x1b[31m" + line + "\x1b[0m" })
	v.See(".sign-in", "That token is wrong")
	v.See(".sign-in", "incumbent api-token create")
	v.Expect("location.hash", "")
	v.Picture("sign-in")
	v.Press("reader" + kb.Enter) // The field has the focus.
	v.press("mail", "Move")
	v.See(".crash", "mail exited with status 3 on n3")
	v.See(".crash", "Its last lines need an admin token")
	v.See(".details .why-off", "This API token can only read")
	v.Expect("["+offered+", document.querySelector('dialog').open, document.cookie, localStorage.length]", "0,false,,0")

	v.Click(".bar button")
	v.Await("document.activeElement.id === 'token'")
	v.Press("root" + kb.Enter)
	v.See(".crash pre", "starting\n"+line)
	v.Expect("[window.ran, document.querySelectorAll('main img').length]", ",0")
	v.pictures("crash")

	v.press("web", "Move")
	v.edit(func(f *facts) { delete(f.tokens, "root") })
	v.See(".sign-in", "was revoked")
	v.Expect("[document.querySelector('dialog').open, document.activeElement.id, /mail|web|database/.test(document.body.textContent)]", "false,token,false")
	v.sent()
}

func saysWhyNothingCanChange(v *visit) {
	v.begin("root", func(f *facts) {
		f.refusal = api.Errorf(api.CodeControllerUnreachable, "it is away").WithRemedy("run the command there")
	})
	v.See("h1", "serving")
	v.press("api", "Move")
	v.Click("dialog .primary")
	v.See("dialog [role=alert]", "No controller took the request")
	v.edit(func(f *facts) { f.leaderless, f.reports[ctl].Seat = true, &cluster.SeatReport{} })
	for _, where := range []string{"dialog", ".details .why-off", ".nodes .why-off"} {
		v.See(where, "No controller is in reach")
	}
	v.Expect("["+offered+", /run the command/.test(document.querySelector('dialog').textContent)]", "0,false")
	v.Picture("no-controller")
	v.edit(func(f *facts) { f.leaderless, f.reports[ctl].Seat = false, nil })
	v.Await(offered)

	v.stop()
	v.See(".outage", "This is how things stood")
	v.See("dialog", "This page has lost ctl")
	v.Expect(offered, "0")
	v.serve()
	v.Await("!document.querySelector('.stale, .outage') && " + offered)
}

func followsAMove(v *visit) {
	v.begin("root", func(f *facts) {
		f.operation.State, f.operation.Message = api.OperationRunning, "stopping the copy on n1"
	})
	v.See("h1", "serving")
	v.press("api", "Move")
	v.Click("dialog .primary")
	v.See(".outcome .busy", "stopping the copy on n1")
	v.edit(func(f *facts) {
		f.end("api", n1, api.CodeHandoff)
		f.start("api", n2, 101, 0)
	})
	v.See(".takeovers", "n2 took over: n1 handed it over as planned")
	v.edit(func(f *facts) { f.operation.State = api.OperationDone })
	v.See(".outcome .good", "api has moved to n2")

	v.edit(func(f *facts) {
		f.end("api", n2, api.CodeCrashed)
		f.start("api", n1, 102, 0)
	})
	v.See(".outcome .bad", "api is not serving on n2: n2 had its copy crash. It serves on n1.")
	v.Expect("/has moved/.test(document.body.textContent)", "false")
	v.Click("[data-policy=api] .row")
	v.See("[data-policy=api] .why", "n1 took over: n2 had its copy crash")
}

func offersNoMoveToNowhere(v *visit) {
	v.begin("root", func(f *facts) { f.roster.Members[1].Drained, f.roster.Members[2].Drained = true, true })
	v.See("h1", "serving")
	v.press("api", "Move")
	v.See("dialog", "No other candidate is free")
	v.Click("dialog .primary")
	v.sent()
}

func leavesALaterDialogAlone(v *visit) {
	gate := make(chan struct{})
	v.begin("root", func(f *facts) { f.gate, f.operation.State = gate, api.OperationRunning })
	v.See("h1", "serving")
	v.press("api", "Move")
	v.Click("dialog .primary")
	v.See("dialog", "cannot be taken back")
	v.Expect("/Cancel/.test(document.querySelector('dialog').textContent)", "false")
	v.Click("dialog [type=button]")
	v.press("api", "Settings")
	close(gate)
	v.See(".outcome", "Move api")
	v.Expect("document.querySelector('dialog[open] h2')?.textContent", "Settings of api")
}

func sendsOnlyWhatChanged(v *visit) {
	mode := func(f *facts, mode string) {
		m := f.manifest("api")
		m.Policy.PartitionMode, m.Lease.Available = mode, mode == api.PartitionAvailable
	}
	v.begin("root", func(f *facts) { mode(f, api.PartitionAvailable) })
	v.See("h1", "serving")
	v.press("api", "Settings")
	v.Click("dialog .primary")
	v.Click("dialog [value=strict]")
	v.edit(func(f *facts) {
		f.manifest("api").Policy.Witness, f.refusal = "ctl", api.Errorf(api.CodeConflict, "api was changed meanwhile")
	})
	v.Click("dialog .primary")
	v.See("dialog [role=alert]", "changed meanwhile")
	v.Expect("[...document.querySelectorAll('dialog :checked')].map(e => e.value)", "strict,ctl")
	v.Picture("settings")

	v.edit(func(f *facts) {
		mode(f, api.PartitionStrict)
		f.refusal, f.manifest("api").Revision, f.manifest("api").Switch = nil, 8, cluster.Switch{Revision: 8, Behind: []lease.NodeID{n1}}
	})
	v.Click("dialog .primary")
	v.See(".outcome .warn", "it has not reached n1")
	v.Expect(`document.querySelector('[data-policy=api] [data-fact="In a split"] dd').textContent`, "may still be available on n1")
	v.sent(`amend api {"partitionMode":"strict","ifWitness":"auto","ifPartitionMode":"available"}`,
		`amend api {"partitionMode":"strict","ifWitness":"ctl","ifPartitionMode":"available"}`)
	v.edit(func(f *facts) {
		f.reports[n1].Policies["api"] = cluster.PolicyReport{Revision: 8, Placement: f.on(n1, "api")}
	})
	v.See(".outcome .good", "The settings of api are in force")
	v.See(`[data-policy=api] [data-fact="In a split"]`, "strict")
}

func foretellsADrain(v *visit) {
	v.begin("root", func(f *facts) {
		f.manifest("api").Lease.Slots = 3
		for slot, id := range []lease.NodeID{n2, n3} {
			f.on(id, "api").State, f.on(id, "api").Copy = api.PlacementRunning, &cluster.CopyReport{Slot: slot + 1, Token: 100, Ready: true}
		}
		p := f.on(n2, "billing")
		p.FailedStart, p.Fault = true, &api.Reason{Code: api.CodeStartFailed, Message: "no such file"}
		f.manifest("cron").Lease.Candidates = []lease.NodeID{n1}
	})
	v.Click("[data-node=n1] [data-action=Drain]")
	v.See("[data-outcome=refused]", "cron would have nowhere to run")
	v.Expect("/moves to/.test(document.querySelector('dialog').textContent)", "false")
	v.Click("dialog .primary")
	v.edit(func(f *facts) { f.manifest("cron").Lease.Candidates = []lease.NodeID{n1, n3} })
	v.See("[data-outcome=may_go_down]", "billing may go down: it is handed to n2")
	v.See("[data-outcome=stops_replica]", "api loses a replica")
	v.See("[data-outcome=moves]", "cron moves to n3")
	v.See("dialog .primary", "Drain anyway")
	v.pictures("drain")
	v.edit(func(f *facts) {
		f.operation.State, f.operation.Error = api.OperationFailed, api.Errorf(api.CodeHandoffMissed, "n2 did not keep the copy")
	})
	v.Click("dialog .primary")
	v.See(".outcome .bad", "Drain n1 failed: n2 did not keep the copy")
	v.sent(`drain "n1"`)
}

func waitsBeforeBlamingAPort(v *visit) {
	// The others still hear n1, and it has ceased to hear them.
	v.begin("root", func(f *facts) {
		delete(f.reports, n1)
		for _, r := range f.reports {
			r.Peers[0].HearsUs, r.Peers[0].DirectOut = false, false
		}
	})
	v.See(".verdict .bad", "n1 does not answer")
	v.Expect("/UDP port/.test(document.body.textContent)", "false")
	v.See(".nodes .note", "UDP port")
	v.pictures("host-lost")
}
