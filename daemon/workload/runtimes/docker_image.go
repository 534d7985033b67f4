package runtimes

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/pkg/jsonmessage"
	imagespec "github.com/moby/docker-image-spec/specs-go/v1"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func encodeLogin(l cluster.Login) (string, error) {
	return registry.EncodeAuthConfig(registry.AuthConfig{Username: l.Username, Password: l.Password})
}

// Docker Hub is one registry under two names.
const (
	dockerHub       = "docker.io"
	dockerHubServer = "registry-1.docker.io"
)

// unmirrored is a name for which dockerd asks no mirror. It has mirrors only for Docker Hub.
func unmirrored(name string) string {
	if path, onHub := strings.CutPrefix(name, dockerHub+"/"); onHub {
		return dockerHubServer + "/" + path
	}
	return name
}

// askFor is the name under which to ask for an image. dockerd would hand the login to its mirrors.
func (r *dockerRuntime) askFor(ctx context.Context, name string, login cluster.Login) string {
	if login == (cluster.Login{}) || unmirrored(name) == name {
		return name
	}
	if info, err := r.client.Info(ctx); err == nil && info.RegistryConfig != nil && len(info.RegistryConfig.Mirrors) == 0 {
		return name
	}
	return unmirrored(name)
}

func (r *dockerRuntime) Resolve(ctx context.Context, name string, login cluster.Login) (cluster.Pin, error) {
	if pin, ok := selfPin(name); ok {
		return pin, nil
	}
	named, err := parseImage(name)
	if err != nil {
		return cluster.Pin{}, err
	}
	local, err := r.client.ImageInspect(ctx, name)
	if err != nil && !errdefs.IsNotFound(err) {
		return cluster.Pin{}, fmt.Errorf("ask dockerd for %s: %w", name, err)
	}
	pulled := pulledDigest(local, named)
	if local.ID != "" && pulled == "" {
		return cluster.Pin{ID: local.ID}, nil
	}
	auth, err := encodeLogin(login)
	if err != nil {
		return cluster.Pin{}, err
	}
	remote, err := r.client.DistributionInspect(ctx, r.askFor(ctx, named.String(), login), auth)
	if err == nil {
		return cluster.Pin{Digest: remote.Descriptor.Digest.String()}, nil
	} else if pulled != "" {
		return cluster.Pin{Digest: pulled, Stale: true}, nil
	}
	return cluster.Pin{}, notFetched(name, err)
}

// pulledDigest is the digest that the image has in the named repository, if it was ever there.
func pulledDigest(local image.InspectResponse, named reference.Named) string {
	for _, known := range local.RepoDigests {
		if digest, ok := strings.CutPrefix(known, reference.FamiliarName(named)+"@"); ok {
			return digest
		}
	}
	return ""
}

func (r *dockerRuntime) ImageVolumes(ctx context.Context, name string, want Image) ([]string, error) {
	local, err := r.fetch(ctx, name, want)
	return volumePaths(configOf(local)), err
}

// ImageContent reads from a container that is never started: Docker has no other way into an image.
func (r *dockerRuntime) ImageContent(ctx context.Context, part ImagePart, use func(path string) error) error {
	local, err := r.fetch(ctx, part.Image, Image{Pin: part.Pin})
	if err != nil {
		return err
	}
	// Its volumes have only what the image gave them. One that a crash leaves goes at the next try.
	name := "incumbent-image_" + part.Policy
	remove := func(ctx context.Context) error {
		return r.client.ContainerRemove(ctx, name, docker.RemoveOptions{Force: true, RemoveVolumes: true})
	}
	if err := remove(ctx); err != nil && !errdefs.IsNotFound(err) {
		return err
	}
	defer tidyUp(ctx, remove)
	config := &docker.Config{Image: local.ID, Entrypoint: []string{"/never-started"}}
	made, err := r.client.ContainerCreate(ctx, config, &docker.HostConfig{NetworkMode: "none"}, nil, nil, name)
	if err != nil {
		return fmt.Errorf("open %s: %w", part.Image, err)
	}
	stream, stat, err := r.client.CopyFromContainer(ctx, made.ID, part.Path)
	if err == nil && stat.LinkTarget != "" {
		_ = stream.Close()
		stream, stat, err = r.client.CopyFromContainer(ctx, made.ID, stat.LinkTarget)
	}
	if errdefs.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read %s in %s: %w", part.Path, part.Image, err)
	}
	defer stream.Close()
	if _, err := archive.Apply(ctx, part.Scratch, stream); err != nil {
		return fmt.Errorf("unpack %s of %s: %w", part.Path, part.Image, err)
	}
	return use(filepath.Join(part.Scratch, stat.Name))
}

func (r *dockerRuntime) fetch(ctx context.Context, name string, want Image) (image.InspectResponse, error) {
	pinned, err := pinnedName(name, want.Pin)
	if err != nil {
		return image.InspectResponse{}, err
	}
	local, err := r.client.ImageInspect(ctx, pinned)
	if errdefs.IsNotFound(err) && unmirrored(pinned) != pinned {
		local, err = r.client.ImageInspect(ctx, unmirrored(pinned))
	}
	if !errdefs.IsNotFound(err) {
		return local, err
	}
	if want.Pin.Digest == "" {
		return local, notLoaded(name, want.Pin.ID, "docker load -i FILE")
	}
	pinned = r.askFor(ctx, pinned, want.Login)
	if err := r.pull(ctx, pinned, want.Login); err != nil {
		return local, notFetched(name, err)
	}
	return r.client.ImageInspect(ctx, pinned)
}

func (r *dockerRuntime) pull(ctx context.Context, name string, login cluster.Login) error {
	auth, err := encodeLogin(login)
	if err != nil {
		return err
	}
	progress, err := r.client.ImagePull(ctx, name, image.PullOptions{RegistryAuth: auth})
	if err != nil {
		return err
	}
	defer progress.Close()
	return jsonmessage.DisplayJSONMessagesStream(progress, io.Discard, 0, false, nil)
}

func configOf(local image.InspectResponse) imagespec.DockerOCIImageConfig {
	if local.Config == nil {
		return imagespec.DockerOCIImageConfig{}
	}
	return *local.Config
}
