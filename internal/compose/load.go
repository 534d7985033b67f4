package compose

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/compose-spec/compose-go/v2/cli"
	"github.com/compose-spec/compose-go/v2/consts"
	"github.com/compose-spec/compose-go/v2/loader"
	"github.com/compose-spec/compose-go/v2/types"
	"github.com/sirupsen/logrus"
)

// loading guards logrus's one logger, where compose-go sends its warnings.
var loading sync.Mutex

type collector struct{ messages []string }

func (*collector) Levels() []logrus.Level { return []logrus.Level{logrus.WarnLevel} }

func (c *collector) Fire(entry *logrus.Entry) error {
	if !strings.Contains(entry.Message, "`version` is obsolete") {
		c.messages = append(c.messages, entry.Message)
	}
	return nil
}

// loaded is a project as Compose understands it.
type loaded struct {
	*types.Project
	// named are the keys of the volumes that the file gives a `name`.
	named []string
	// order has the services, each after those that it depends on.
	order []string
}

func load(ctx context.Context, file outline, files *trail, variables *variableFiles, secrets map[string]string) (project *loaded, warnings []string, err error) {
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

	if project, err = loadProject(ctx, file, files, variables, secrets); err != nil {
		return nil, nil, err
	}
	slices.Sort(heard.messages)
	project.Project = project.WithoutUnnecessaryResources()
	return project, slices.Compact(heard.messages), nil
}

// emptyTail is the documents with nothing in them at a file's end, which the loader refuses.
var emptyTail = regexp.MustCompile(`(?m)(^---(\s+#.*)*\s*)+\z`)

// loadProject does as cli.ProjectOptions.LoadProject, which takes no text but that on disk.
func loadProject(ctx context.Context, file outline, files *trail, variables *variableFiles, secrets map[string]string) (*loaded, error) {
	path, err := filepath.Abs(file.path)
	if err != nil {
		return nil, err
	}
	options, err := cli.NewProjectOptions([]string{path}, cli.WithOsEnv, withMarks(secrets), cli.WithEnvFiles(),
		func(o *cli.ProjectOptions) error { return variables.addDotEnv(o.Environment, o.EnvFiles) })
	if err != nil {
		return nil, err
	}
	text := file.text
	if tail := emptyTail.FindIndex(text); tail != nil {
		text = text[:tail[0]]
	}
	dir, env := filepath.Dir(path), options.Environment
	details := types.ConfigDetails{WorkingDir: dir, Environment: env, ConfigFiles: []types.ConfigFile{{Filename: path, Content: text}}}
	project, err := loadNoting(ctx, details, func(o *loader.Options) {
		files.followed = 0
		o.ResourceLoaders = append(o.ResourceLoaders, files)
		o.Interpolate.Substitute = new(expansion).substitute
		o.SkipResolveEnvironment, o.SkipResolveLabels = true, true
		if name := env[consts.ComposeProjectName]; name != "" {
			o.SetProjectName(name, true)
		} else if len(file.docs) == 0 || !file.docs[0].Has("name") {
			o.SetProjectName(loader.NormalizeProjectName(filepath.Base(dir)), false)
		}
		for profile := range strings.SplitSeq(env[consts.ComposeProfiles], ",") {
			o.Profiles = append(o.Profiles, strings.TrimSpace(profile))
		}
	})
	if errors.Is(err, errExpanded) {
		return nil, errExpanded // The loader repeats it for each later value.
	} else if err != nil {
		return nil, err
	}
	if project.order, err = startOrder(project.Project); err != nil {
		return nil, err
	}
	return project, variables.addToServices(project.Project)
}

// loadNoting loads twice, since a whole load gives every volume a name.
func loadNoting(ctx context.Context, details types.ConfigDetails, set func(*loader.Options)) (*loaded, error) {
	var options *loader.Options // The load leaves the project's name in them.
	model, err := loader.LoadModelWithContext(ctx, details, set, func(o *loader.Options) { options = o })
	if err != nil {
		return nil, err
	}
	whole, err := toProject(model, options, details)
	if err != nil {
		return nil, err
	}
	project := &loaded{Project: whole}
	model, err = loader.LoadModelWithContext(ctx, details, set, func(o *loader.Options) { o.SkipNormalization, o.SkipValidation = true, true })
	volumes, _ := model["volumes"].(map[string]any)
	for key, volume := range volumes {
		if settings, _ := volume.(map[string]any); settings["name"] != nil {
			project.named = append(project.named, key)
		}
	}
	return project, err
}
