package gcetest

import (
	"context"
	"fmt"
	"strings"

	"github.com/incumbent-ha/incumbent/lab"
)

// LabURL is where a lab's hosts find the server.
const LabURL = "http://client:8099"

// LabConfig is a node's config for that server, with the key at a path.
func LabConfig(key string) string {
	return fmt.Sprintf("gce: {endpoint: %q, credentials: %q}\n", LabURL+"/compute/v1", key)
}

// Instances is a policy's line for the hosts' VMs.
func Instances(hosts ...string) string {
	var pairs []string
	for _, host := range hosts {
		pairs = append(pairs, host+": "+Instance(host))
	}
	return "instances: {" + strings.Join(pairs, ", ") + "}"
}

// ServeIn serves on a lab's client host until ctx ends.
func (s *Server) ServeIn(ctx context.Context, client *lab.Host) error {
	return client.Serve(ctx, 8099, s)
}
