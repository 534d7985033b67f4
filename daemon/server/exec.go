package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/view"
)

const (
	// maxExecs bounds the commands that one controller carries, and leaves most of a listener's connections to other calls.
	maxExecs = maxConnections / 4
	// revocationPoll is how long a command may outlive the news that its API token was revoked.
	revocationPoll = time.Second

	execOpened = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + api.ExecProtocol + "\r\n\r\n"
)

// exec answers on any controller's host. Only the event needs the leader, so a command outlasts an election.
func (s *Server) exec(r *http.Request) (any, error) {
	// The leader answers a key that it knows from memory, and would make no event for this command.
	r.Header.Del(api.KeyHeader)
	return s.admin(func(r *http.Request, lead func(adminCall) (any, error)) (any, error) {
		return withBody(maxBody, func(_ context.Context, req api.ExecRequest) (http.Handler, error) {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if err := s.serveExec(w, r, req, lead); err != nil {
					s.refuse(w, r, err)
				}
			}), nil
		})(r)
	})(r)
}

// serveExec lets no command run without its event: the holder hears of it only once that is committed.
func (s *Server) serveExec(w http.ResponseWriter, r *http.Request, req api.ExecRequest, lead func(adminCall) (any, error)) error {
	if r.Header.Get("Upgrade") != api.ExecProtocol {
		return api.Errorf(api.CodeInvalid, "this call upgrades its connection to %s", api.ExecProtocol).WithRemedy("use `incumbent exec`, or the Go client")
	}
	if err := req.Check(); err != nil {
		return err
	}
	defer s.execs.Add(-1)
	if s.execs.Add(1) > maxExecs {
		return api.Errorf(api.CodeRateLimited, "this controller carries %d commands already", maxExecs).WithRemedy("wait for one to end")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	snap, n, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	policy := r.PathValue("name")
	holder, service, err := execTarget(snap, policy, req)
	if err != nil {
		return err
	}
	event := api.ExecEvent{Node: holder.Name, Service: service, Program: api.ProgramOf(req.Command[0])}
	if _, err := lead(func(ctx context.Context, c api.Admin) (any, error) { return c.RecordExec(ctx, policy, event) }); api.CodeOf(err) == api.CodeOutcomeUnknown {
		return api.Errorf(api.CodeNoLeader, "the leader was lost as it saved the event, and the command has not run").WithRemedy("run it again")
	} else if err != nil {
		return err
	}
	req.Service = service
	far, err := n.Exec(ctx, holder.ID, policy, req)
	if err != nil {
		return api.Errorf(api.CodeNodeUnreachable, "the command has not run, since %s did not take it: %v", holder.Name, err).WithRemedy("see `incumbent nodes`")
	}
	defer far.Close()
	context.AfterFunc(ctx, func() { _ = far.Close() })
	go s.endOnRevocation(ctx, r, cancel)
	return upgrade(w, far)
}

// upgrade carries the caller's connection on to the holder, until either ends.
func upgrade(w http.ResponseWriter, far net.Conn) error {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, execOpened); err == nil {
		carry(conn, far)
	}
	return nil
}

func (s *Server) endOnRevocation(ctx context.Context, r *http.Request, end func()) {
	token, given := bearer(r)
	for given && !onSocket(r) && loops.Sleep(ctx, revocationPoll) {
		if _, valid := s.authenticate(token); !valid {
			end()
		}
	}
}

// execTarget picks the holder and the service in which a command is to run. The service is empty unless the policy has a project.
func execTarget(snap *view.Snapshot, name string, req api.ExecRequest) (holder cluster.Member, service string, err error) {
	status, err := snap.Policy(name)
	if err != nil {
		return holder, "", err
	}
	m := snap.Manifests[slices.IndexFunc(snap.Manifests, func(m *cluster.Manifest) bool { return m.Policy.Name == name })]
	if service, err = execService(&m.Policy, req.Service); err != nil {
		return holder, "", err
	}
	holder, err = execHolder(snap, status, req.Node)
	return holder, service, err
}

func execService(p *api.Policy, named string) (string, error) {
	var services []string
	if p.Project != nil {
		for _, s := range p.Project.Services {
			services = append(services, s.Name)
		}
	}
	choose := "give --service with one of: " + strings.Join(services, ", ")
	switch {
	case p.AddressOnly():
		return "", api.Errorf(api.CodeInvalid, "%s is only an address, and has no copy in which a command could run", p.Name).
			WithRemedy("log in to the holder, which `incumbent status %s` names", p.Name)
	case p.Unit != "":
		return "", api.Errorf(api.CodeInvalid, "%s runs systemd units, and exec runs commands only in containers", p.Name).
			WithRemedy("log in to the holder, which `incumbent status %s` names", p.Name)
	case len(services) == 0 && named != "":
		return "", api.Errorf(api.CodeNotFound, "%s is one container, and has no services", p.Name).WithRemedy("leave out --service")
	case len(services) == 1 && named == "":
		return services[0], nil
	case len(services) > 1 && named == "":
		return "", api.Errorf(api.CodeInvalid, "%s has several services", p.Name).WithRemedy("%s", choose)
	case len(services) > 0 && !slices.Contains(services, named):
		return "", api.Errorf(api.CodeNotFound, "%s has no service %q", p.Name, named).WithRemedy("%s", choose)
	}
	return named, nil
}

func execHolder(snap *view.Snapshot, status api.PolicyStatus, named string) (cluster.Member, error) {
	var names []string
	var silent string
	for _, h := range status.Lease.Holders {
		if h.Mends {
			continue
		}
		names = append(names, h.HolderNodeID)
		m, _ := snap.Roster.ByName(h.HolderNodeID)
		switch report := snap.Reports[m.ID]; {
		case named != "" && named != m.Name:
		case report == nil:
			silent = m.Name
		case !slices.Contains(report.Features, cluster.FeatureExec):
			return m, api.Errorf(api.CodeDaemonOutdated, "%s holds %s, and its release has no exec", m.Name, status.Name).WithRemedy("upgrade it with `incumbent upgrade`")
		default:
			return m, nil
		}
	}
	why := "`incumbent status " + status.Name + "` says more"
	switch {
	case silent != "":
		return cluster.Member{}, api.Errorf(api.CodeNodeUnreachable, "%s holds %s, and does not answer", silent, status.Name).WithRemedy("%s", why)
	case len(names) == 0:
		return cluster.Member{}, api.Errorf(api.CodeConflict, "no node in reach runs %s", status.Name).WithRemedy("%s", why)
	}
	return cluster.Member{}, api.Errorf(api.CodeConflict, "%q does not hold %s", named, status.Name).
		WithRemedy("leave out --node, or give one of: %s", strings.Join(names, ", "))
}
