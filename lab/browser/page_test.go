package browser_test

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/browser"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

var update = flag.Bool("update", false, "save the cluster's answers as the samples of daemon/server/page")

const policies = `
- &policy
  name: web
  image: ` + labtest.Image + `
  mounts: ["/lab:/lab"]
  unmanagedData: [/lab]
  candidates: [n1, n2, n3]
  routes: [{listen: 80, port: 8080}]
- <<: *policy
  name: billing
  command: [/workload, --port, "0"]
  candidates: [n2, n3]
  routes: []
`

// watched is a lab with its page open.
type watched struct {
	*browser.Tab
	t   *testing.T
	lab *lab.Lab
}

func (w watched) host(name string) *lab.Host {
	h, err := w.lab.Host(name)
	labtest.Must(w.t, err)
	return h
}

func (w watched) api(host string) *api.Client {
	c := api.NewClient(w.host(host).LivePath(api.DefaultSocket))
	w.t.Cleanup(c.Close)
	return c
}

func (w watched) sample(name, host string) {
	if *update {
		overview, err := w.api(host).Overview(w.t.Context())
		labtest.Must(w.t, err)
		text, err := json.Marshal(overview)
		labtest.Must(w.t, err)
		labtest.Must(w.t, os.WriteFile("../../daemon/server/page/testdata/"+name+".json", append(text, '\n'), 0o644))
	}
}

// serves waits until the page shows a holder, and the copy's own trace agrees.
func (w watched) serves(policy, node string) {
	w.t.Helper()
	w.See(fmt.Sprintf("[data-policy=%s] .holder.good[data-node=%s]", policy, node), "ready")
	labtest.Await(w.t, "the trace to agree", func() error {
		if runs := w.trace().Policy(policy); len(runs) == 0 || runs[len(runs)-1].Node != node {
			return fmt.Errorf("it has %v", runs)
		}
		return nil
	})
}

func (w watched) trace() trace.Trace {
	runs, err := (&trace.Reader{Dir: w.lab.Dir()}).Read()
	labtest.Must(w.t, err)
	return runs
}

func (w watched) submit(outcome string) {
	w.t.Helper()
	w.Click("dialog .primary")
	w.See(".outcome .good", outcome)
}

// forward opens a port on the machine's loopback that leads to ctl's API, with its TLS untouched.
func (w watched) forward() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	labtest.Must(w.t, err)
	w.t.Cleanup(func() { _ = l.Close() })
	client, ctl := w.host("client"), net.JoinHostPort(w.host("ctl").Addr().String(), "7443")
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			go func() {
				defer near.Close()
				if far, err := client.Dial(w.t.Context(), "tcp", ctl); err == nil {
					go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
					_, _ = io.Copy(near, far)
				}
			}()
		}
	}()
	return "https://" + l.Addr().String()
}

func (w watched) token(name string, scope api.Scope) api.APIToken {
	token, err := w.api("ctl").CreateAPIToken(w.t.Context(), api.APITokenRequest{Name: name, Scope: scope})
	labtest.Must(w.t, err)
	return token
}

// watch leaves the page open over TLS, with the admin token "admin".
func watch(t *testing.T) watched {
	labtest.Require(t)
	programs := labtest.Programs(t, append([]string{"workload"}, lab.Programs...)...)
	hosts := lab.Standard(lab.Containerd, lab.Containerd, lab.Containerd)
	hosts[0].Config = "api: {listen: 7443}\n"
	w := watched{t: t, lab: labtest.Up(t, lab.Spec{Programs: programs, Hosts: hosts})}
	labtest.Must(t, w.lab.Form(t.Context()))
	reader, admin, url := w.token("reader", api.ScopeReadOnly), w.token("admin", api.ScopeAdmin), w.forward()
	block, _ := pem.Decode([]byte(admin.Certificate))
	root, err := x509.ParseCertificate(block.Bytes)
	labtest.Must(t, err)
	w.Tab = browser.Start(t, root)

	w.Open(url + "/#token=" + reader.Token)
	w.See("h1", "No policies yet")
	w.See(".nodes .why-off", "This API token can only read")
	w.Click(".bar button")
	w.Await("document.activeElement.id === 'token'")
	w.Press(admin.Token + kb.Enter)
	w.Await("document.querySelector('[data-action=Drain]:not([aria-disabled])')")
	_, err = w.host("ctl").Pipe(t.Context(), strings.NewReader(policies), "incumbent", "apply", "--wait", "-f", "-")
	labtest.Must(t, err)
	return w
}

// revoke ends the admin token, and goes on at the lab's own address, which any living host serves.
func (w watched) revoke() {
	labtest.Must(w.t, w.api("ctl").RemoveAPIToken(w.t.Context(), "admin"))
	w.See(".sign-in", "was revoked")
	url, err := w.lab.Page()
	labtest.Must(w.t, err)
	bare, _, _ := strings.Cut(url, "#")
	w.Open(bare)
	w.See(".sign-in", "incumbent-lab page")
	w.Press(url + kb.Enter)
	w.See(".bar", "live from ctl")
}

func (w watched) changeSettings() {
	w.Click("[data-policy=billing] [data-action=Settings]")
	w.Click("dialog [name=witness][value=n1]")
	_, err := w.api("ctl").Amend(w.t.Context(), "billing", api.Amendment{PartitionMode: api.PartitionAvailable})
	labtest.Must(w.t, err)
	w.See(`[data-policy=billing] [data-fact="In a split"]`, "available")
	w.Click("dialog .primary")
	w.See("dialog [role=alert]", "billing was changed meanwhile")
	w.submit("settings of billing are in force")
	st, err := w.api("n3").Policy(w.t.Context(), "billing")
	if err != nil || st.Lease.PartitionMode != api.PartitionAvailable || st.Lease.Witness.NodeID != "n1" || w.trace().Policy("billing").Instances() != 1 {
		w.t.Fatalf("after the settings: %+v, %v, with copies %v", st.Lease, err, w.trace())
	}
	_, err = w.api("ctl").Amend(w.t.Context(), "billing", api.Amendment{PartitionMode: "Strict"})
	labtest.Must(w.t, err)
}

func (w watched) moveAndDrain() {
	w.Click("[data-policy=web] [data-action=Move]")
	w.Click("dialog [name=to][value=n2]")
	w.submit("web has moved to n2")
	w.serves("web", "n2")

	w.Click("li[data-node=n2] [data-action=Drain]")
	w.See("dialog [data-outcome=moves]", "web moves to n1")
	w.See("dialog [data-outcome=moves]", "billing moves to n3; no other node could then take over")
	w.submit("n2 is drained")
	w.serves("web", "n1")
	w.serves("billing", "n3")
	w.Click("li[data-node=n2] [data-action=Undrain]")
	w.submit("n2 is undrained")
}

// moveOntoACrash leaves n3 last in web's order.
func (w watched) moveOntoACrash() {
	order := filepath.Join(w.lab.Dir(), "order.n3.crash-at-start")
	labtest.Must(w.t, os.WriteFile(order, nil, 0o644))
	w.Click("[data-policy=web] [data-action=Move]")
	w.Click("dialog [name=to][value=n3]")
	w.Click("dialog .primary")
	w.See(".outcome .bad", "n3 did not keep the copy")
	w.See(".outcome .bad", "n1 serves it")
	w.See("[data-policy=web] .crash b", "exited with status")
	w.See("[data-policy=web] .crash pre", "crashing at start, as ordered")
	w.Picture("lab", "crash")
	labtest.Must(w.t, os.Remove(order))
	w.Click(".outcome .bad button")
}

func TestThePageFollowsAndSteersALab(t *testing.T) {
	w := watch(t)
	w.serves("web", "n1")
	w.serves("billing", "n2")
	const share = `document.querySelector('[data-policy=web] .gauge i')?.style.getPropertyValue('--share')`
	for _, direction := range []string{"<", ">"} { // it drains, and refills
		w.Await(fmt.Sprintf(`([window.before, window.after] = [window.after, +%s], window.after %s window.before)`, share, direction))
	}
	w.sample("healthy", "ctl")

	// The cut takes a while to show, and stops nothing meanwhile.
	labtest.Must(t, w.lab.Cut("n3", "n2"))
	w.changeSettings()
	w.moveAndDrain()
	w.moveOntoACrash()
	w.revoke()
	w.See(".path.one-way[data-from=n3][data-to=n2]", "n3 does not reach n2")

	w.Eval(`new MutationObserver(() => window.advice ??= [...document.querySelectorAll('.note')].map(e => e.textContent)
		.find(text => /n1/.test(text) && / port /.test(text))).observe(document.body, {subtree: true, childList: true, characterData: true})`)
	labtest.Must(t, w.host("n1").Kill())
	w.Await(share + " < 0.5")
	w.sample("draining", "ctl")
	w.serves("web", "n2")
	w.See("[data-policy=web] [data-fact=Excluded]", "n1 offline")
	w.Await(`[...document.querySelectorAll('[data-policy=web] .gap')].some(gap => /no holder for [\d.]+ s/.test(gap.title))`)
	w.Await(`/held ([3-9]|\d\d)/.test(document.querySelector('[data-policy=web] .who')?.textContent)`)
	w.See("[data-policy=web] .takeovers", "n2 took over: n1 fell silent")
	w.Expect("window.advice", "undefined")
	w.sample("takeover", "ctl")
	w.Picture("lab", "takeover")

	labtest.Must(t, w.host("n1").Boot(t.Context()))
	labtest.Must(t, w.host("ctl").Kill())
	w.See(".controllers", "the controller, ctl, does not answer")
	w.See(".bar", "live from edge")
	w.See("[data-policy=web] [data-fact=Standbys]", "n1")
	labtest.Must(t, w.host("n2").Kill())
	w.serves("web", "n1")
	if enabled := w.Eval(`document.querySelectorAll('[data-action]:not([aria-disabled])').length`); enabled != "0" {
		t.Errorf("%s changes are offered with no controller", enabled)
	}
	w.sample("no-controller", "edge")
	labtest.Must(t, w.trace().Check())
}
