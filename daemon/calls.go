package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/mesh"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/daemon/workload/imagecopy"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
	"github.com/incumbent-ha/incumbent/lease"
)

// callKind is the first byte of a request on the mesh. A kind is never
// redefined: a new version of a call is a new kind. Only the controller may make
// a call that permit does not open to others.
type callKind byte

const (
	callDocuments    callKind = 1
	callReport       callKind = 2
	callLogs         callKind = 3
	callResolve      callKind = 4
	callInspect      callKind = 5
	callLinks        callKind = 6
	callLook         callKind = 7
	callImageVolumes callKind = 8
	callKept         callKind = 9
	callRemoveVolume callKind = 10
	callSurveyMirror callKind = 11
	callCheckMirrors callKind = 12
	callHearKnock    callKind = 13
	callCheckHost    callKind = 15
	// callCertificate has a public key in DER, and is answered with a certificate for the API.
	callCertificate  callKind = 16
	callHabit        callKind = 17
	callUnits        callKind = 18
	callAddressUsers callKind = 19
	// callFindImage is callResolve with a cluster.ImageQuery and a cluster.Resolution.
	callFindImage  callKind = 20
	callOfferImage callKind = 21
	// callOutput is callLogs with an output.Query and an output.Page.
	callOutput callKind = 22
)

// question has the arguments of the calls that are made in JSON.
type question struct {
	Name  string        `json:"name,omitempty"`
	Lines int           `json:"lines,omitempty"`
	Login cluster.Login `json:"login,omitzero"`
	Kind  string        `json:"kind,omitempty"`
	Pin   cluster.Pin   `json:"pin,omitzero"`
	Sized bool          `json:"sized,omitempty"`

	Platform string            `json:"platform,omitempty"`
	Built    bool              `json:"built,omitempty"`
	Wanted   imagecopy.Request `json:"wanted,omitzero"`

	Policy *api.Policy    `json:"policy,omitempty"`
	Volume *api.Volume    `json:"volume,omitempty"`
	Peers  []lease.NodeID `json:"peers,omitempty"`
	Nonce  uint64         `json:"nonce,string,omitempty"`

	Addresses []netip.Prefix `json:"addresses,omitempty"`
	Output    output.Query   `json:"output,omitzero"`
}

// Calls asks things of any member, this node included, over the mesh.
type Calls struct {
	mesh *mesh.Mesh
	loop *loop

	mu      sync.Mutex
	windows map[lease.Slot]lease.Window
}

func (c *Calls) call(ctx context.Context, to lease.NodeID, kind callKind, body []byte) ([]byte, error) {
	return c.mesh.Call(ctx, to, append([]byte{byte(kind)}, body...))
}

func ask[A any](ctx context.Context, c *Calls, to lease.NodeID, kind callKind, q question) (answer A, err error) {
	body, err := json.Marshal(q)
	if err == nil {
		body, err = c.call(ctx, to, kind, body)
	}
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer, err
}

// Report fetches a member's report.
func (c *Calls) Report(ctx context.Context, from lease.NodeID) (*cluster.Report, error) {
	return ask[*cluster.Report](ctx, c, from, callReport, question{})
}

// Logs fetches the last lines that a policy's containers wrote on a member.
func (c *Calls) Logs(ctx context.Context, from lease.NodeID, policy string, lines int) ([]byte, error) {
	return ask[[]byte](ctx, c, from, callLogs, question{Name: policy, Lines: lines})
}

func questionOf(q cluster.ImageQuery) question {
	return question{Name: q.Name, Login: q.Login, Pin: q.Pin, Platform: q.Platform, Built: q.Built}
}

func (q question) image() cluster.ImageQuery {
	return cluster.ImageQuery{Name: q.Name, Login: q.Login, Pin: q.Pin, Platform: q.Platform, Built: q.Built}
}

// isUnknownCall recognises both of the ways in which a release refuses a kind that it does not have.
func isUnknownCall(err error) bool {
	return err != nil && strings.Contains(err.Error(), "call of kind")
}

// Resolve asks a runner what an image's name means there.
func (c *Calls) Resolve(ctx context.Context, on lease.NodeID, q cluster.ImageQuery) (cluster.Resolution, error) {
	r, err := ask[cluster.Resolution](ctx, c, on, callFindImage, questionOf(q))
	if !isUnknownCall(err) {
		return r, err
	}
	r.ByHand = true
	r.Pin, err = ask[cluster.Pin](ctx, c, on, callResolve, questionOf(q))
	if err != nil && strings.Contains(err.Error(), runtimes.ErrImageNotFound.Error()) {
		r.Problem, err = err.Error(), nil
	}
	return r, err
}

// Inspect has a runner describe a container that is to be adopted.
func (c *Calls) Inspect(ctx context.Context, on lease.NodeID, name string) (cluster.Inspection, error) {
	return ask[cluster.Inspection](ctx, c, on, callInspect, question{Name: name})
}

// Look asks a runner what it has at a bind's or a volume's source.
func (c *Calls) Look(ctx context.Context, on lease.NodeID, kind, source string) (cluster.Finding, error) {
	return ask[cluster.Finding](ctx, c, on, callLook, question{Kind: kind, Name: source})
}

// Units asks a runner what it has of a policy's units.
func (c *Calls) Units(ctx context.Context, on lease.NodeID, p *api.Policy) (api.HostUnits, error) {
	return ask[api.HostUnits](ctx, c, on, callUnits, question{Policy: new(p.Public())})
}

// AddressUsers has a runner look for machines that have the addresses.
func (c *Calls) AddressUsers(ctx context.Context, on lease.NodeID, prefixes []netip.Prefix) ([]cluster.AddressUser, error) {
	return ask[[]cluster.AddressUser](ctx, c, on, callAddressUsers, question{Addresses: prefixes})
}

// ImageVolumes asks a runner for a pinned image's VOLUME paths.
func (c *Calls) ImageVolumes(ctx context.Context, on lease.NodeID, q cluster.ImageQuery) (cluster.ImageVolumes, error) {
	return ask[cluster.ImageVolumes](ctx, c, on, callImageVolumes, questionOf(q))
}

// SurveyMirror asks a runner what it keeps and lacks for a policy's mirror, and which of the peers it cannot reach.
func (c *Calls) SurveyMirror(ctx context.Context, on lease.NodeID, policy string, v api.Volume, peers []lease.NodeID) (cluster.MirrorFinding, error) {
	return ask[cluster.MirrorFinding](ctx, c, on, callSurveyMirror, question{Name: policy, Volume: &v, Peers: peers})
}

// Kept asks a runner for the data that it keeps of a policy, or with "" of all.
func (c *Calls) Kept(ctx context.Context, on lease.NodeID, policy string, sized bool) ([]api.KeptData, error) {
	return ask[[]api.KeptData](ctx, c, on, callKept, question{Name: policy, Sized: sized})
}

// RemoveVolume has a runner delete a volume.
func (c *Calls) RemoveVolume(ctx context.Context, on lease.NodeID, name string) error {
	_, err := ask[struct{}](ctx, c, on, callRemoveVolume, question{Name: name})
	return err
}

func (c *Calls) callTraffic(ctx context.Context, to lease.NodeID, request []byte) ([]byte, error) {
	return c.call(ctx, to, callLinks, request)
}

// Windows has the latest window that this node, as a relay, opened for each slot.
func (c *Calls) Windows() []lease.Window {
	c.mu.Lock()
	windows := slices.Collect(maps.Values(c.windows))
	c.mu.Unlock()
	now := readClocks().Boot
	windows = slices.DeleteFunc(windows, func(w lease.Window) bool { return w.Until <= now })
	slices.SortFunc(windows, func(a, b lease.Window) int { return strings.Compare(a.Slot.Policy, b.Slot.Policy) })
	return windows
}

// Remember gives this node the highest token of each policy, for voters that have forgotten it.
func (c *Calls) Remember(highest map[string]lease.Ballot) {
	c.loop.ask(func(lease.Now) {
		for policy, token := range highest {
			c.loop.agent.Remember(policy, token)
		}
	})
}

func (c *Calls) keepWindow(w lease.Window) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case w.Until != 0:
		c.windows[w.Slot] = w
	case c.windows[w.Slot].Node == w.Node:
		delete(c.windows, w.Slot)
	}
}

// answer is the far end of every call.
func (n *node) answer(ctx context.Context, from lease.NodeID, request []byte) ([]byte, error) {
	select {
	case <-n.wired:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if len(request) == 0 {
		return nil, errors.New("the call is empty")
	}
	kind, body := callKind(request[0]), request[1:]
	var q question
	// The other kinds have bodies of their own.
	if kind != callDocuments && kind != callCertificate && kind != callLinks {
		if err := json.Unmarshal(body, &q); err != nil {
			return nil, err
		}
	}
	docs := n.docs.Snapshot()
	if err := permit(docs.Roster, docs.Manifests[q.Name], n.ID(), from, kind); err != nil {
		return nil, err
	}
	switch {
	case kind == callDocuments:
		return n.docs.Answer(from, body)
	case kind == callCertificate:
		return n.signAPIKey(from, body)
	case kind == callLinks && n.traffic != nil:
		return n.traffic.Answer(body), nil
	case kind == callLinks:
		return nil, errors.New("the node carries no traffic")
	}
	answer, err := n.answerQuestion(ctx, from, kind, q)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

func (n *node) answerQuestion(ctx context.Context, from lease.NodeID, kind callKind, q question) (any, error) {
	switch {
	case kind == callReport:
		return n.report(ctx)
	case kind == callSurveyMirror:
		return n.surveyMirror(ctx, q.Name, q.Volume, q.Peers)
	case kind == callCheckMirrors:
		return n.checkMirrors(ctx), nil
	case kind == callCheckHost:
		return n.checkHost(ctx), nil
	case kind == callHearKnock:
		return tunnel.Hear(n.settings().Ports.Mirror, q.Nonce)
	case kind == callUnits:
		return n.commands.units.Survey(ctx, cmp.Or(q.Policy, &api.Policy{}))
	case kind == callOfferImage:
		return n.offerImage(ctx, from, q.Wanted)
	case n.runner == nil:
		return nil, fmt.Errorf("node %s runs no copies", n.config.Name)
	}
	switch kind {
	case callLogs:
		return n.runner.placements.Logs(ctx, q.Name, q.Lines)
	case callOutput:
		return n.runner.placements.Output(ctx, q.Name, q.Output)
	case callHabit:
		return n.runner.placements.Habit(q.Name), nil
	case callAddressUsers:
		return n.addressUsers(q.Addresses), nil
	case callResolve:
		r, err := n.runner.containers.Resolve(ctx, q.image())
		return r.Pin, err
	case callFindImage:
		r, err := n.runner.containers.Resolve(ctx, q.image())
		if errors.Is(err, runtimes.ErrImageNotFound) {
			r.Problem, err = err.Error(), nil
		}
		return r, err
	case callInspect:
		return n.runner.containers.Inspect(ctx, q.Name)
	case callLook:
		return n.runner.containers.Look(ctx, q.Kind, q.Name)
	case callImageVolumes:
		paths, done, err := n.runner.containers.ImageVolumes(ctx, q.image())
		return cluster.ImageVolumes{Paths: paths, Done: done}, err
	case callKept:
		return n.kept(ctx, q.Name, q.Sized)
	case callRemoveVolume:
		return struct{}{}, n.removeVolume(ctx, q.Name)
	}
	return nil, fmt.Errorf("this release has no call of kind %d", kind)
}
