package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// SecretMark stands in a project's text for the secret that the policy gives a
// variable. It has nothing that YAML, a shell's quoting or interpolation would change.
func SecretMark(variable string) string { return "@incumbent.secret." + variable + "@" }

// EditText returns the service with edit applied to each text in which a secret can be filled in.
func (s Service) EditText(edit func(string) string) Service {
	list := func(texts []string) []string {
		texts = slices.Clone(texts)
		for i := range texts {
			texts[i] = edit(texts[i])
		}
		return texts
	}
	values := func(texts map[string]string) map[string]string {
		texts = maps.Clone(texts)
		for key := range texts {
			texts[key] = edit(texts[key])
		}
		return texts
	}
	s.Entrypoint, s.Command, s.Env, s.Labels = list(s.Entrypoint), list(s.Command), values(s.Env), values(s.Labels)
	if s.Health != nil {
		s.Health = new(*s.Health)
		s.Health.Test = list(s.Health.Test)
	}
	s.Files = slices.Clone(s.Files)
	for i, f := range s.Files {
		s.Files[i].Content = []byte(edit(string(f.Content)))
	}
	return s
}

// HasText reports whether any of those texts matches.
func (s Service) HasText(match func(string) bool) (has bool) {
	s.EditText(func(text string) string {
		has = has || match(text)
		return text
	})
	return has
}

// extendsSecret reports whether the service sets a variable to its own secret and more, as in `URL: ${URL}?tls=on`.
func (s Service) extendsSecret(variable string) bool {
	mark := SecretMark(variable)
	return s.Env[variable] != mark && strings.Contains(s.Env[variable], mark)
}

// WithSecrets returns the service with the given values, by variable, in place of their
// marks and among its variables. It takes one pass, so a value is never searched for marks.
func (s Service) WithSecrets(values map[string]string) Service {
	var pairs []string
	for _, variable := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, SecretMark(variable), values[variable])
	}
	filled := s.EditText(strings.NewReplacer(pairs...).Replace)
	if filled.Env == nil {
		filled.Env = map[string]string{}
	}
	for variable, value := range values {
		if !slices.Contains(s.WithoutSecrets, variable) && !s.extendsSecret(variable) {
			filled.Env[variable] = value
		}
	}
	return filled
}

// AimsSecrets reports whether the policy's project has a secret filled in, or kept from a service.
func (p *Policy) AimsSecrets() bool {
	if p.Project == nil {
		return false
	}
	for variable := range p.Secrets {
		marked := func(text string) bool { return strings.Contains(text, SecretMark(variable)) }
		if slices.ContainsFunc(p.Project.Services, func(s Service) bool { return len(s.WithoutSecrets) > 0 || s.HasText(marked) }) {
			return true
		}
	}
	return false
}

// SecretsLostSince warns of each service that has a secret in the earlier policy, and would not in this one.
func (p *Policy) SecretsLostSince(earlier *Policy) (warnings []string) {
	if p.Project == nil || earlier.Project == nil {
		return nil
	}
	for _, s := range p.Project.Services {
		for _, variable := range s.WithoutSecrets {
			had := func(was Service) bool { return was.Name == s.Name && !slices.Contains(was.WithoutSecrets, variable) }
			if earlier.Secrets[variable] != "" && slices.ContainsFunc(earlier.Project.Services, had) {
				warnings = append(warnings, fmt.Sprintf("%s no longer gets the secret %s, which only other services name; "+
					"if it needs that, add `environment: [%[2]s]` to it", s.Name, variable))
			}
		}
	}
	return warnings
}
