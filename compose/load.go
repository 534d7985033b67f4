package compose

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sync"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/sirupsen/logrus"
)

// loading guards logrus's one logger, where compose-go sends its warnings.
var loading sync.Mutex

type collector struct{ messages []string }

func (*collector) Levels() []logrus.Level { return []logrus.Level{logrus.WarnLevel} }

func (c *collector) Fire(entry *logrus.Entry) error {
	c.messages = append(c.messages, entry.Message)
	return nil
}

func load(ctx context.Context, files *trail) (project *types.Project, warnings []string, err error) {
	loading.Lock()
	defer loading.Unlock()
	var heard collector
	logger, hooks := logrus.StandardLogger(), logrus.LevelHooks{}
	hooks.Add(&heard)
	defer logger.ReplaceHooks(logger.ReplaceHooks(hooks))
	defer logger.SetOutput(logger.Out)
	logger.SetOutput(io.Discard)
	// The loader asserts types before it has checked the file against its schema.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("this is not a valid Compose file (%v); check it with `docker compose config`", cause)
		}
	}()

	if project, err = loadProject(ctx, files); err != nil {
		return nil, nil, err
	}
	slices.Sort(heard.messages)
	return project.WithoutUnnecessaryResources(), slices.Compact(heard.messages), nil
}

func loadProject(ctx context.Context, files *trail) (*types.Project, error) {
	options, err := cli.NewProjectOptions(files.paths[:1:1], cli.WithOsEnv, cli.WithEnvFiles(),
		func(o *cli.ProjectOptions) error { return checkLineEnds(o.EnvFiles...) }, cli.WithDotEnv,
		cli.WithDefaultProfiles(), cli.WithResourceLoader(files))
	if err != nil {
		return nil, err
	}
	project, err := options.LoadProject(ctx)
	if err != nil {
		return nil, err
	}
	for name, service := range project.Services {
		for _, variables := range service.EnvFiles {
			if err := checkLineEnds(variables.Path); err != nil {
				return nil, err
			}
		}
		service.EnvFiles = nil // Their values are in its environment.
		project.Services[name] = service
	}
	return project, nil
}

var bareReturn = regexp.MustCompile(`\r[^\r\n]`)

// checkLineEnds refuses files of variables whose lines end in CR alone. The
// loader would take all that follows for part of one value or comment.
func checkLineEnds(paths ...string) error {
	for _, path := range paths {
		// A missing file is for the loader to judge, and a pipe can be read only once.
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if at := bareReturn.FindIndex(text); at != nil {
			return fmt.Errorf("line %d of %s ends in a bare carriage return; save the file with LF or CRLF line ends",
				1+bytes.Count(text[:at[0]], []byte("\n")), path)
		}
	}
	return nil
}
