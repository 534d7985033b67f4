package api

import (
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

// WithSecrets returns the service with the given values, by variable, in place of their
// marks and among its variables. It takes one pass, so a value is never searched for marks.
func (s Service) WithSecrets(values map[string]string) Service {
	var pairs []string
	for _, variable := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, SecretMark(variable), values[variable])
	}
	if s = s.EditText(strings.NewReplacer(pairs...).Replace); s.Env == nil {
		s.Env = map[string]string{}
	}
	for variable, value := range values {
		if !slices.Contains(s.WithoutSecrets, variable) {
			s.Env[variable] = value
		}
	}
	return s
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
