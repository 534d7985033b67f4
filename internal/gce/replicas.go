package gce

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	// replicaMetric is sampled each minute, while the disk is attached and its VM's zone is up.
	replicaMetric = "compute.googleapis.com/disk/regional/replica_state"
	// sampleLife allows for the minutes that a sample takes to show. An older one must
	// stop counting: none follows while the disk is detached, however well it has become.
	sampleLife = 10 * time.Minute
)

// behind says each state of a replica that lacks some writes.
var behind = map[string]string{"CatchingUp": "catching up", "OutOfSync": "out of sync"}

// series is 1 at the times when one zone's replica was in one state.
type series struct {
	Metric struct {
		Labels struct {
			Zone  string `json:"replica_zone"`
			State string
		}
	}
	Points []struct {
		Interval struct{ EndTime time.Time }
		Value    struct {
			Int64Value  string
			DoubleValue float64
			BoolValue   bool
		}
	}
}

// latestState is that of a zone's replica, or "". Of two states at one time it is the worse.
func latestState(all []series, zone string) (state string) {
	var at time.Time
	for _, s := range all {
		for _, p := range s.Points {
			holds := s.Metric.Labels.Zone == zone && (p.Value.Int64Value == "1" || p.Value.DoubleValue == 1 || p.Value.BoolValue)
			if order := p.Interval.EndTime.Compare(at); holds && (order > 0 || (order == 0 && behind[state] == "")) {
				state, at = s.Metric.Labels.State, p.Interval.EndTime
			}
		}
	}
	return state
}

func (l *look) atReplicas(ctx context.Context, project string, d regionalDisk, own string) {
	now := time.Now().UTC()
	query := url.Values{
		"filter":             {fmt.Sprintf("metric.type=%q AND resource.labels.disk_id=%q", replicaMetric, d.ID)},
		"interval.startTime": {now.Add(-sampleLife).Format(time.RFC3339)},
		"interval.endTime":   {now.Format(time.RFC3339)},
	}
	var answer struct{ TimeSeries []series }
	if err := l.send(ctx, callTimeout, http.MethodGet, l.beside("monitoring", "v3/projects/"+project+"/timeSeries?"+query.Encode()), nil, &answer); err != nil {
		l.unknown("that the disk is replicated", err, "give the account roles/monitoring.viewer, and the VM the scope cloud-platform")
		return
	}
	for _, zone := range d.ReplicaZones {
		switch state := latestState(answer.TimeSeries, zone); {
		case state == "Synced":
		case behind[state] == "":
			l.note(api.CodeDiskUnchecked, cluster.Doubtful,
				"Cloud Monitoring has no recent state of the disk's replica in %s; it has the first a few minutes after an attach", zone)
		case zone == own:
			l.note(api.CodeDiskDegraded, cluster.Blocking, "the disk's replica in this host's zone, %s, is %s; wait for it to replicate", zone, behind[state])
		default:
			l.note(api.CodeDiskDegraded, cluster.Doubtful, "the disk's replica in %s is %s, so the data is only in %s; wait for it to replicate", zone, behind[state], own)
		}
	}
}
