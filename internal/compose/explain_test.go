package compose

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestAMistakeGetsItsLineAndRemedy(t *testing.T) {
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, c := range [][2]string{
		{"\tuser: a", "line 4: the line is indented with a tab"},
		{"    image: y", "line 4: services.a.image: already set on line 3"},
		{"    stop_grace_period: 30", "line 4: services.a.stop_grace_period: a duration needs its unit"},
		{"    healthcheck:\n      interval: 5", "line 5: services.a.healthcheck.interval: a duration needs its unit"},
		{"    environmnt: {A: b}", `line 4: services.a.environmnt: unknown key; did you mean "environment"?`},
		{"    interval: 5s", "line 4: services.a.interval: the key does not go here"},
		{"volums: {}", `line 4: volums: unknown key; did you mean "volumes"?`},
		{"    privileged: true", "line 4: services.a.privileged: "},
		{"    user:\u00a0a", "line 4: the line has a no-break space"},
		{"  b:\n    image: Not An Image", "compose.yaml, line 5: services.b.image: "},
		{"  b:\n    user: a", "compose.yaml, line 4: services.b: it has nothing to run; add `image: NAME`"},
		{"name: магазин", "line 4: name: a project's name needs Latin letters"},
		{"---\n- a", "is not a mapping"},
		{"x-a: " + strings.Repeat("[", 40) + strings.Repeat("]", 40), "line 4: values are nested more than 32 deep"},
		{bomb, "aliases are expanded"},
	} {
		_, _, err := fill(t, api.Policy{}, one("services:\n  a:\n    image: x\n"+c[0]+"\n"))
		if err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40q gave %v, want %s", c[0], err, c[1])
		}
	}
}

func TestAnchorsAndSeveralDocumentsMakeOneProject(t *testing.T) {
	policy, _, err := fill(t, api.Policy{}, one("x-base: &base {image: x, user: u}\nservices:\n  a: {<<: *base, environment: {A: é}}\n"+
		"---\nservices:\n  a: {user: !reset null}\n  b: {image: y}\n"))
	if err != nil {
		t.Fatal(err)
	}
	if s := policy.Project.Services; len(s) != 2 || s[0].Image != "x" || s[0].User != "" || !strings.Contains(fmt.Sprint(s[0].Env), "é") {
		t.Errorf("got %+v", s)
	}
}

func TestEmptyDocumentsAtTheEndAreLeftOut(t *testing.T) {
	const file = "---\nservices:\n  a:\n    image: x\n    environment:\n      A: |\n        ---\n"
	for _, tail := range []string{"", "---", "---\n", "---\r\n# the end\r\n\r\n--- # really\r\n"} {
		policy, _, err := fill(t, api.Policy{}, one(file+tail))
		if err != nil || !strings.Contains(fmt.Sprint(policy.Project.Services[0].Env), "---\n") {
			t.Errorf("%q gave %+v, %v", tail, policy.Project, err)
		}
	}
}

func TestAnEmptyLineMayHaveTabs(t *testing.T) {
	if _, _, err := fill(t, api.Policy{}, one("services:\n\t\n  a:\n    image: x\n\t\n")); err != nil {
		t.Error(err)
	}
}

func TestAnEmptyDocumentIsNamedInWhicheverFileHasIt(t *testing.T) {
	for _, name := range []string{"compose.yaml", "parts/b.yaml", "parts/c.yaml", "base.yaml"} {
		for _, tail := range []string{"---", "---\n", "--- # the end\r\n\r\n# really\r\n", "---\n---\nname: b\n"} {
			files := map[string]string{
				"compose.yaml": "include: [parts/b.yaml]\nservices: {a: {extends: {file: base.yaml, service: base}}}\n",
				"base.yaml":    "---\nservices: {base: {image: x}}\n",
				"parts/b.yaml": "include: [c.yaml]\nservices: {b: {image: x}}\n",
				"parts/c.yaml": "--- # begins\nservices: {c: {image: x}}\n",
			}
			if name == "compose.yaml" {
				tail = "---\n---\nname: b\n" // At this file's end it is left out.
			}
			files[name] += tail
			_, _, err := fill(t, api.Policy{}, files)
			if bad, _ := errors.AsType[api.Invalid](err); len(bad) != 1 || !strings.HasSuffix(bad[0].File, "/"+name) ||
				bad[0].Line != 3 || !strings.Contains(bad[0].Message, "remove this `---`") {
				t.Errorf("%s ending in %q gave %v", name, tail, err)
			}
		}
	}
}

func TestVariablesWithBareCarriageReturnsAreRefusedByName(t *testing.T) {
	for _, name := range []string{".env", "a.env"} {
		files := map[string]string{"compose.yaml": "services: {a: {image: x, env_file: a.env}}", "a.env": "A=1\r"}
		files[name] = "A=1\r\n# the tag\rTAG=2\r"
		if _, _, err := fill(t, api.Policy{}, files); err == nil || !strings.Contains(err.Error(), "line 2 of") ||
			!strings.Contains(err.Error(), "/"+name+" ends in a bare carriage return") {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestTheEnvironmentNamesTheProjectAndItsProfiles(t *testing.T) {
	const file = "name: file\nservices: {a: {image: $COMPOSE_PROJECT_NAME}, b: {image: x, profiles: [two]}}"
	for env, want := range map[string]string{"": "file 1", "COMPOSE_PROJECT_NAME=env\nCOMPOSE_PROFILES=one, two": "env 2"} {
		policy, _, err := fill(t, api.Policy{}, map[string]string{"compose.yaml": file, ".env": env})
		if err != nil || fmt.Sprint(policy.Project.Services[0].Image, " ", len(policy.Project.Services)) != want {
			t.Errorf("%q gave %+v, %v", env, policy.Project, err)
		}
	}
}

func TestAnErrorRepeatsNoValue(t *testing.T) {
	for _, line := range []string{`A="hunter2`, `A=hunter2${`, `hunter2!`} {
		for _, name := range []string{".env", "a.env"} {
			files := map[string]string{"compose.yaml": "services: {a: {image: x, env_file: a.env}}", "a.env": "A=1\n"}
			files[name] = line + "\n"
			if _, _, err := fill(t, api.Policy{}, files); err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), name) {
				t.Errorf("%s in %s gave %v", line, name, err)
			}
		}
	}
	_, _, err := fill(t, api.Policy{}, one("services: {a: {image: x, environment: {A: 'hunter2${'}}}"))
	if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "environment.A") {
		t.Errorf("got %v", err)
	}
}
