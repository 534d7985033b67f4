package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/incumbent-ha/incumbent/api"
)

// PathRelease is followed by a SHA-256, and is a GET of that archive from the controller.
const PathRelease = "/v1/releases/"

// UpdateOrder is a node's part in the roll that is under way. The node stages
// the release in any phase, and changes to it in api.UpdateRestarting.
type UpdateOrder struct {
	Roll    uint64 `json:"roll,string"`
	Version string `json:"version"`
	// SHA256 is empty for a release that the node should still have.
	SHA256     string          `json:"sha256,omitempty"`
	Phase      api.UpdatePhase `json:"phase"`
	WaitingFor []string        `json:"waitingFor,omitempty"`
}

// UpdateReport is a node's side of a roll.
type UpdateReport struct {
	Arch string `json:"arch"`
	// Order is the last that the node was given.
	Order UpdateOrder `json:"order,omitzero"`
	// Staged and Failed are rolls: the one whose release is ready to start, and
	// the latest whose release could not be staged or was rolled back.
	Staged uint64 `json:"staged,string,omitempty"`
	Failed uint64 `json:"failed,string,omitempty"`
	Why    string `json:"why,omitempty"`
	// Lacks are the running release's features that the staged one does not have.
	Lacks []string `json:"lacks,omitempty"`
	// Up is true once the daemon has found that it works, and has seen to its watchdog.
	Up bool `json:"up,omitempty"`
}

// Release opens an archive on the controller. The caller checks what it reads.
func (c *Caller) Release(ctx context.Context, address, sha256 string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+PathRelease+sha256, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return nil, api.Errorf(api.CodeNotFound, "the controller no longer has the release's archive")
	}
	return nil, fmt.Errorf("%s answered %s", address, resp.Status)
}
