package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/server/metrics"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// certificateRetry is for a controller that is down when a certificate is due.
	certificateRetry = 2 * time.Second
	// certificatePause follows a renewal that left the certificate due: the
	// controller's clock differs, or it has an earlier release.
	certificatePause = 15 * time.Second
)

// Counts implements [server.Node].
func (n *node) Counts() metrics.Counts {
	counts := n.tally.Counts()
	if n.runner != nil {
		for policy, drops := range n.runner.gate.Drops() {
			counts.GateDrops[policy] = metrics.Drops(drops)
		}
	}
	return counts
}

// APICertificate implements [server.Node].
func (n *node) APICertificate() (*tls.Certificate, error) {
	if c := n.Controller(); c != nil {
		if certificate, err := c.APICertificate(); api.CodeOf(err) != api.CodeNoLeader {
			return certificate, err
		}
	}
	return n.certificate.Certificate()
}

// keepCertificate renews the certificate of a node that serves the API over TLS and cannot make its own.
func (n *node) keepCertificate(ctx context.Context) {
	needed := true
	every(ctx, certificateRetry, func() {
		cfg, wasNeeded := n.settings().API, needed
		if needed = cfg.Listen != "" && cfg.TLS; !needed {
			if wasNeeded {
				// Nothing would replace one of an earlier release, which never expires.
				n.discardCertificate()
				n.problems.set(api.CodeCertificateExpiring, nil)
			}
			return
		}
		link, seat := n.control.Load().uplink, n.seatReport()
		leader, away := link.Leader(), link.Err()
		self, member := n.docs.Roster().ByID(n.ID())
		renewed := false
		switch {
		case !member || api.CodeOf(away) == api.CodeNodeRemoved || (seat != nil && seat.Readable):
			n.discardCertificate()
		case leader != 0 && n.certificate.Due(self, time.Now()):
			err := n.certificate.Renew(ctx, func(ctx context.Context, key []byte) ([]byte, error) {
				ctx, cancel := context.WithTimeout(ctx, certificatePause)
				defer cancel()
				return n.call(ctx, leader, callCertificate, key)
			})
			if renewed = err == nil; !renewed {
				n.log.Debug("no new certificate for the API yet", "error", err)
			}
		}
		n.problems.set(api.CodeCertificateExpiring, n.certificate.Problem(time.Now()))
		if renewed && n.certificate.Due(self, time.Now()) {
			loops.Sleep(ctx, certificatePause)
		}
	})
}

func (n *node) discardCertificate() {
	if err := n.certificate.Discard(); err != nil {
		n.log.Warn("cannot remove the API's certificate", "error", err)
	}
}

// signAPIKey is the far end of callCertificate.
func (n *node) signAPIKey(from lease.NodeID, key []byte) ([]byte, error) {
	member, known := n.docs.Roster().ByID(from)
	if c := n.Controller(); c != nil && known {
		return c.SignAPIKey(member, key)
	}
	return nil, errors.New("no controller runs here")
}
