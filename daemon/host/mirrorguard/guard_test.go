package mirrorguard

import (
	"testing"
	"time"
)

func TestWritesFailOnlyAfterAWholeGraceWithACause(t *testing.T) {
	type look struct {
		at     time.Duration
		frozen map[string]facts
	}
	db := func(f facts) map[string]facts { return map[string]facts{"db": f} }
	lapsed := db(facts{lapsed: true})
	for name, c := range map[string]struct {
		looks []look
		due   bool
	}{
		"a lapsed copy":               {[]look{{0, lapsed}, {grace, lapsed}}, true},
		"a shutdown":                  {[]look{{0, db(facts{hostStopping: true})}, {grace, db(facts{hostStopping: true})}}, true},
		"a daemon that is stuck":      {[]look{{0, db(facts{daemonStopping: true})}, {grace, db(facts{daemonStopping: true})}}, true},
		"a daemon that is away":       {[]look{{0, db(facts{})}, {time.Hour, db(facts{})}}, false},
		"a daemon that has time left": {[]look{{0, lapsed}, {grace - 1, lapsed}}, false},
		"a restart in a long freeze":  {[]look{{0, db(facts{})}, {time.Hour, db(facts{daemonStopping: true})}}, false},
		"a second freeze":             {[]look{{0, lapsed}, {1, nil}, {grace, lapsed}}, false},
	} {
		var seen stuck
		var due []string
		for _, l := range c.looks {
			seen, due = seen.after(time.Unix(0, 0).Add(l.at), l.frozen)
		}
		if (len(due) > 0) != c.due {
			t.Errorf("%s: due are %q", name, due)
		}
	}
}
