package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// pageTimeout ends a call to a host that has died without a word. A daemon answers sooner.
const pageTimeout = 25 * time.Second

// follower prints a policy's output page by page. It alone keeps the cursor, so it outlasts any daemon or leader.
type follower struct {
	logPrinter
	c *api.Client
	// forever is false if it ends once it has caught up.
	forever bool

	cursor string
	// at is the node whose lines are being printed, and holders are those of the last page that had any.
	at      string
	holders []string
	// troubled has the nodes whose trouble has been told of. The daemon that is asked is "".
	troubled map[string]bool
}

func (f *follower) run(ctx context.Context) error {
	f.troubled = map[string]bool{}
	for {
		page, err := f.next(ctx)
		switch {
		case ctx.Err() != nil && f.forever:
			return nil
		case err == nil && f.cursor == "" && allRefuse(page.Logs):
			return noLog(page.Logs[0])
		case err == nil:
			delete(f.troubled, "")
			if err := f.printPage(page); err != nil {
				return err
			}
			f.cursor = page.Cursor
		case f.cursor != "" && f.forever && mayPass(err):
			f.warnOnce("", "trying again: "+err.Error())
		case api.CodeOf(err) == api.CodeNotFound && strings.Contains(err.Error(), "has no route"):
			return errOnlyLastLines
		default:
			return err
		}
		switch {
		case page.More:
		case !f.forever:
			return f.missed(page)
		case !loops.Sleep(ctx, watchInterval):
			return nil
		}
	}
}

func (f *follower) next(ctx context.Context) (api.LogPage, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return f.c.FollowLogs(ctx, f.query, f.cursor)
}

// allRefuse is true if every node has answered, and none has a log, as for a policy that is only an address.
func allRefuse(logs []api.Log) bool {
	return len(logs) > 0 && !slices.ContainsFunc(logs, func(l api.Log) bool { return l.Error == nil || l.Error.Code == api.CodeNodeUnreachable })
}

// mayPass is true for all but a refusal of the call itself, such as for a policy that is gone or a token that is revoked.
func mayPass(err error) bool {
	return mayBeRestarting(err) || slices.Contains([]api.Code{"", api.CodeInternal, api.CodeRateLimited, api.CodeOutcomeUnknown}, api.CodeOf(err))
}

func (f *follower) printPage(page api.LogPage) error {
	for _, l := range page.Logs {
		f.warnOfText(l)
	}
	several := page.Replicas > 1 && f.query.Node == ""
	for _, line := range merged(page.Logs) {
		if !several {
			f.moveTo(line.NodeID)
		}
		if !f.json {
			f.print(f.out, line, several)
		} else if err := f.out.json(line, ""); err != nil {
			return err
		}
	}
	if f.forever {
		f.tellOfNodes(page, several)
	}
	return f.out.failure
}

// tellOfNodes does not wait for a new holder's first line, which may be long in coming.
func (f *follower) tellOfNodes(page api.LogPage, several bool) {
	for _, l := range page.Logs {
		if l.Error == nil {
			delete(f.troubled, l.NodeID)
		} else if slices.Contains(slices.Concat(f.holders, page.Holders, []string{f.at, f.query.Node}), l.NodeID) {
			f.warnOnce(l.NodeID, "no log from "+l.NodeID+" for now: "+l.Error.Message)
		}
	}
	if f.query.Node != "" || len(page.Holders) == 0 {
		return
	}
	for _, holder := range page.Holders {
		switch {
		case slices.Contains(f.holders, holder):
		case !several:
			f.moveTo(holder)
		case f.cursor != "":
			f.tellOf(holder)
		}
	}
	f.holders = page.Holders
}

func (f *follower) moveTo(node string) {
	if f.at != "" && f.at != node {
		f.tellOf(node)
	}
	f.at = node
}

func (f *follower) tellOf(node string) {
	f.err.paragraph(styled{"note: ", dim}, f.query.Policy+"'s output goes on at "+node)
}

func (f *follower) warnOnce(about, text string) {
	if !f.troubled[about] {
		f.err.paragraph(styled{"warning: ", yellow}, text)
	}
	f.troubled[about] = true
}

// missed fails for a holder that gave no lines. It only warns of another node, which may have had none.
func (f *follower) missed(last api.LogPage) error {
	var errs []error
	for _, l := range last.Logs {
		switch {
		case l.Error == nil:
		case slices.Contains(last.Holders, l.NodeID) || len(last.Logs) == 1:
			errs = append(errs, noLog(l))
		default:
			f.warnOnce(l.NodeID, "no log from "+l.NodeID+": "+l.Error.Message)
		}
	}
	return errors.Join(errs...)
}
