package plan

import "github.com/incumbent-ha/incumbent/api"

// RollOutSecret gives a version to every policy that names the secret and does not
// run it yet. That includes one whose last rollout of it failed.
func (p *Planner) RollOutSecret(now Now, name string, version uint64) {
	p.SecretChanged(now, name, version)
	for _, pol := range p.policies {
		if use, named := p.secretUse(pol, name, version); named && use.Version != version && use.Operation == 0 {
			pol.pauseUntil = 0 // Its manifest has the version, and its copy has yet to be replaced.
			p.reconcile(pol)
		}
	}
}

// SecretUses says which version of a secret is in force for each policy that, as last applied, names it.
func (p *Planner) SecretUses(name string, latest uint64) []api.SecretUse {
	uses := []api.SecretUse{}
	for _, pol := range p.policies {
		if use, named := p.secretUse(pol, name, latest); named {
			uses = append(uses, use)
		}
	}
	return uses
}

func (p *Planner) secretUse(pol *policy, name string, latest uint64) (api.SecretUse, bool) {
	applied, named := pol.applied().SecretVersions[name]
	if !named || !pol.exists() {
		return api.SecretUse{}, false
	}
	use := api.SecretUse{Policy: pol.name(), Version: secretsInForce(pol, factsOf(pol, p.fleet, &p.journal.counters))[name]}
	if use.Version != latest && applied == latest {
		use.Operation = pol.applying()
	}
	return use, true
}

// secretsInForce are the versions that the policy's copies have, or would start with. It is nil if they are not known.
func secretsInForce(pol *policy, f *facts) map[string]uint64 {
	unfinished := pol.Running.rollsOut() || f.anyOutdated()
	switch {
	case f.m.Deleted:
		return nil
	case unfinished && pol.Fallback != nil:
		return pol.Fallback.SecretVersions // until the last copy is replaced, and the new ones have lasted
	case unfinished:
		return nil
	}
	return f.m.SecretVersions
}
