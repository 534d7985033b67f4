package containers

import (
	"math/bits"
	"sync"

	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
)

// refusals decides which containers are made again, from the starts that their runtime has refused.
// That costs what they wrote outside their volumes, so it is done only where it may help.
type refusals struct {
	mu sync.Mutex
	// inARow is by service, since a container that is made again has another id.
	inARow map[string]uint
	broken []string
}

// note takes the outcome of a start.
func (r *refusals) note(s service, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.inARow, s.Name)
		return
	}
	if runtimes.OfHost(err) {
		return
	}
	if r.inARow == nil {
		r.inARow = map[string]uint{}
	}
	r.inARow[s.Name]++
	n := r.inARow[s.Name]
	due := (n > 1 || runtimes.OfRemains(err)) && // One refusal may be chance, but remains do not go by themselves.
		bits.OnesCount(n) == 1 // What a new container did not cure, such as a bad command, gets one ever more seldom.
	if due {
		r.broken = append(r.broken, s.ID)
	}
}

// due lists the containers to make again.
func (r *refusals) due() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.broken
}

// remade says that they have been.
func (r *refusals) remade() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken = nil
}
