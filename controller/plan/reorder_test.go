package plan_test

import (
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
)

func TestChangeOfOrderToANodeThatCannotPrepare(t *testing.T) {
	w := usual(t)
	w.deploy(image("missing-on-n2"), on("n1", "n2", "n3"))
	w.undisturbed(func() {
		op := w.ends(w.apply(image("missing-on-n2"), on("n2", "n1", "n3")).Operation)
		equal(t, "cause", op.Error.Code, api.CodePrepareFailed)
	})
	w.deploy(image("missing-on-n2"), on("n1", "n2", "n3"))
	op := w.ends(w.apply(image("missing-on-n2"), on("n2", "n3", "n1")).Operation)
	equal(t, "cause", op.Error.Code, api.CodePrepareFailed)
	equal(t, "running", w.running(), "n3")
}

func TestAnOperationWaitsForTheNextTryOfANodeThatFailedToPrepare(t *testing.T) {
	for name, c := range map[string]struct {
		first []option
		begin func(w *world) uint64
		runs  string
	}{
		"move":    {nil, func(w *world) uint64 { return w.started(w.move("n2")) }, "n2"},
		"reorder": {nil, func(w *world) uint64 { return w.apply(on("n2", "n1")).Operation }, "n2"},
		"scale":   {[]option{replicas(1)}, func(w *world) uint64 { return w.apply(on("n1", "n2"), replicas(2)).Operation }, "n1 n2"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, mended := range []bool{true, false} {
				w := usual(t)
				w.host("n2").offRegistry = true
				w.deploy(append(c.first, on("n1", "n2"))...)
				w.run(40 * time.Second) // It has begun a pause of 30 s.
				w.host("n2").offRegistry = !mended
				if id := c.begin(w); mended {
					w.succeeds(id)
					equal(t, "running", w.running(), c.runs)
				} else {
					began := w.clock
					equal(t, "it names the cause", strings.Contains(w.ends(id).Error.Message, "no such image"), true)
					equal(t, "it ended with that try", w.clock-began < 30*time.Second, true)
				}
			}
		})
	}
}
