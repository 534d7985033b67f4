package runtimes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/remotes"
	registry "github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/containerd/v2/pkg/labels"
	"github.com/containerd/continuity/fs"
	"github.com/containerd/errdefs"
	imagespec "github.com/moby/docker-image-spec/specs-go/v1"
	"github.com/opencontainers/image-spec/identity"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// registryHosts is where containerd's own tools look for mirrors and certificates.
const registryHosts = "/etc/containerd/certs.d"

// resolver gives the login to the image's own registry, and to no mirror of it.
func resolver(ctx context.Context, hostsDir, image string, login cluster.Login) remotes.Resolver {
	own := api.RegistryOf(image)
	if own == dockerHub {
		own = dockerHubServer
	}
	return registry.NewResolver(registry.ResolverOptions{Hosts: config.ConfigureHosts(ctx, config.HostOptions{
		HostDir: config.HostDirFromRoot(hostsDir),
		Credentials: func(host string) (string, string, error) {
			if !strings.EqualFold(strings.TrimSuffix(host, ":443"), strings.TrimSuffix(own, ":443")) {
				return "", "", nil
			}
			return login.Username, login.Password, nil
		},
	})})
}

func (r *containerdRuntime) Resolve(ctx context.Context, image string, login cluster.Login) (cluster.Pin, error) {
	if pin, ok := selfPin(image); ok {
		return pin, nil
	}
	named, err := parseImage(image)
	if err != nil {
		return cluster.Pin{}, err
	}
	local, err := r.client.GetImage(ctx, named.String())
	if err != nil && !errdefs.IsNotFound(err) {
		return cluster.Pin{}, fmt.Errorf("ask containerd for %s: %w", image, err)
	}
	if local != nil && !wasPulled(ctx, local) {
		id, err := local.Config(ctx)
		return cluster.Pin{ID: id.Digest.String()}, err
	}
	_, target, err := resolver(ctx, registryHosts, named.String(), login).Resolve(ctx, named.String())
	if err == nil {
		return cluster.Pin{Digest: target.Digest.String()}, nil
	} else if local != nil {
		return cluster.Pin{Digest: local.Target().Digest.String(), Stale: true}, nil
	}
	return cluster.Pin{}, notFetched(image, err)
}

func wasPulled(ctx context.Context, image containerd.Image) bool {
	info, _ := image.ContentStore().Info(ctx, image.Target().Digest)
	for label := range info.Labels {
		if strings.HasPrefix(label, labels.LabelDistributionSource) {
			return true
		}
	}
	return false
}

func (r *containerdRuntime) ImageVolumes(ctx context.Context, name string, want Image) ([]string, error) {
	_, config, err := r.fetch(ctx, name, want)
	return volumePaths(config), err
}

func (r *containerdRuntime) ImageContent(ctx context.Context, part ImagePart, use func(path string) error) error {
	image, _, err := r.fetch(ctx, part.Image, Image{Pin: part.Pin})
	if err != nil {
		return err
	}
	layers, err := image.RootFS(ctx)
	if err != nil {
		return err
	}
	// The view is collected when its lease is given up or runs out.
	ctx, release, err := r.client.WithLease(ctx)
	if err != nil {
		return err
	}
	defer tidyUp(ctx, release)
	view, err := r.client.SnapshotService("").View(ctx, "content-"+rand.Text(), identity.ChainID(layers).String())
	if err != nil {
		return fmt.Errorf("open %s: %w", part.Image, err)
	}
	return mount.WithReadonlyTempMount(ctx, view, func(root string) error {
		content, err := fs.RootPath(root, part.Path)
		if err != nil {
			return err
		}
		if _, err := os.Lstat(content); os.IsNotExist(err) {
			return nil
		}
		return use(content)
	})
}

// fetch returns the pinned image, unpacked, with its configuration.
func (r *containerdRuntime) fetch(ctx context.Context, name string, want Image) (containerd.Image, imagespec.DockerOCIImageConfig, error) {
	var parsed imagespec.DockerOCIImage
	pinned, err := pinnedName(name, want.Pin)
	if err != nil {
		return nil, parsed.Config, err
	}
	image, err := r.client.GetImage(ctx, pinned)
	if errdefs.IsNotFound(err) {
		image, err = r.obtain(ctx, name, pinned, want)
	}
	if err != nil {
		return nil, parsed.Config, err
	}
	unpacked, err := image.IsUnpacked(ctx, "")
	if err == nil && !unpacked {
		err = image.Unpack(ctx, "")
	}
	if err != nil {
		return nil, parsed.Config, fmt.Errorf("unpack %s: %w", name, err)
	}
	descriptor, err := image.Config(ctx)
	if err != nil {
		return nil, parsed.Config, err
	}
	blob, err := content.ReadBlob(ctx, image.ContentStore(), descriptor)
	if err == nil {
		err = json.Unmarshal(blob, &parsed)
	}
	return image, parsed.Config, err
}

// obtain files the image under its pinned name. That keeps it from the garbage
// collector when its tag moves on, so that a rollout can be rolled back.
func (r *containerdRuntime) obtain(ctx context.Context, name, pinned string, want Image) (containerd.Image, error) {
	all, err := r.client.ListImages(ctx)
	if err != nil {
		return nil, err
	}
	for _, image := range all {
		// An image for another platform, or half fetched, has no configuration here.
		id, err := image.Config(ctx)
		if err != nil || (id.Digest.String() != want.Pin.ID && image.Target().Digest.String() != want.Pin.Digest) {
			continue
		}
		_, err = r.client.ImageService().Create(ctx, images.Image{Name: pinned, Target: image.Target()})
		if err != nil && !errdefs.IsAlreadyExists(err) {
			return nil, err
		}
		return r.client.GetImage(ctx, pinned)
	}
	if want.Pin.Digest == "" {
		return nil, notLoaded(name, want.Pin.ID, "ctr -n "+containerdNamespace+" images import FILE")
	}
	image, err := r.client.Pull(ctx, pinned, containerd.WithResolver(resolver(ctx, registryHosts, pinned, want.Login)))
	if err != nil {
		return nil, notFetched(name, err)
	}
	return image, nil
}
