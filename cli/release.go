package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/release"
	"github.com/incumbent-ha/incumbent/internal/userfile"
)

const maxSums = 1 << 20

// releaseFolder is a folder, or the URL of one, that has a release.
type releaseFolder string

// open fails with fs.ErrNotExist for a file that the folder lacks.
func (f releaseFolder) open(ctx context.Context, name string) (io.ReadCloser, error) {
	if !strings.Contains(string(f), "://") {
		path := filepath.Join(string(f), name)
		file, err := userfile.Open(path)
		if err != nil {
			return nil, fileError("read", path, err)
		}
		return file, nil
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(string(f), "/")+"/"+name, nil)
	if err == nil {
		err = checkReleaseURL(req.URL)
	}
	if err != nil {
		return nil, badCall{err}
	}
	client := http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) >= 10 {
			return errors.New("too many redirects")
		}
		return checkReleaseURL(next.URL)
	}}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	_ = resp.Body.Close() // It was only read.
	if err = errors.New(resp.Status); resp.StatusCode == http.StatusNotFound {
		err = fs.ErrNotExist
	}
	return nil, fmt.Errorf("cannot fetch %s: %w", req.URL.Redacted(), err)
}

// checkReleaseURL insists on TLS, since the checksums come the same way as the archives.
func checkReleaseURL(u *url.URL) error {
	if addr, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "https" || (u.Scheme == "http" && addr.IsLoopback()) {
		return nil
	}
	return fmt.Errorf("%s is not an https address, so anyone on the way could change the release", u.Redacted())
}

// uploadRelease verifies every archive that the folder has, and only then gives them to the controller.
func (a *app) uploadRelease(ctx context.Context, c *api.Client, folder releaseFolder) (api.UpgradeRequest, error) {
	req, err := folder.sums(ctx)
	if err != nil {
		return req, err
	}
	verified := map[string]*os.File{}
	for _, arch := range slices.Sorted(maps.Keys(req.Archives)) {
		name := release.ArchiveName(req.Version, arch)
		file, err := busy(a, "verifying "+name, func() (*os.File, error) { return folder.verify(ctx, name, req.Archives[arch]) })
		if errors.Is(err, fs.ErrNotExist) {
			delete(req.Archives, arch) // The controller knows whether a node needs it.
			continue
		} else if err != nil {
			return req, err
		}
		defer file.Close()
		verified[req.Archives[arch]] = file
	}
	if len(verified) == 0 {
		return req, fmt.Errorf("none of the archives in %s is beside it", release.SumsFile)
	}
	return busy(a, "sending the release to the controller", func() (api.UpgradeRequest, error) {
		for sum, file := range verified {
			if err := c.PutRelease(ctx, sum, io.NewSectionReader(file, 0, api.MaxReleaseSize)); err != nil {
				return req, err
			}
		}
		return req, nil
	})
}

func (f releaseFolder) sums(ctx context.Context) (api.UpgradeRequest, error) {
	file, err := f.open(ctx, release.SumsFile)
	if err != nil {
		return api.UpgradeRequest{}, fmt.Errorf("%w; name the folder that has %s and the archives", err, release.SumsFile)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSums))
	if err != nil {
		return api.UpgradeRequest{}, err
	}
	return release.ParseSums(string(text))
}

// verify returns a copy of the archive that has no name.
func (f releaseFolder) verify(ctx context.Context, name, sum string) (*os.File, error) {
	archive, err := f.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	file, err := os.CreateTemp("", "incumbent-release-")
	if err != nil {
		return nil, fmt.Errorf("cannot keep a copy of %s: %v", name, err)
	}
	if err := errors.Join(os.Remove(file.Name()), release.CopyVerified(file, archive, sum)); err != nil {
		_ = file.Close() // It has no name, and is gone.
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			refusal.Message = name + ": " + refusal.Message
		}
		return nil, err
	}
	return file, nil
}
