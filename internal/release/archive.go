package release

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// SumsFile lists a release's files with their checksums, as sha256sum prints them.
const SumsFile = "SHA256SUMS"

const (
	versionPattern = `[0-9A-Za-z][0-9A-Za-z.+~-]{0,63}`
	// versionTimeout has room for a first start from a slow disk.
	versionTimeout = 30 * time.Second
)

// These are compiled where they are used, or the watchdog would lock them in memory.
const (
	versionName = `^` + versionPattern + `$`
	sumText     = `^[0-9a-f]{64}$`
	sumsLine    = `^([0-9a-fA-F]{64}) [ *](?:\./)?incumbent_(` + versionPattern + `)_linux_([a-z0-9]+)\.tar\.gz$`
)

// CheckVersion refuses a version that cannot be part of a path.
func CheckVersion(version string) error {
	if !regexp.MustCompile(versionName).MatchString(version) {
		return api.Errorf(api.CodeInvalid, "%.80q is not a version", version).WithRemedy("write it like 1.4.0")
	}
	return nil
}

// CheckSum refuses what is not a SHA-256.
func CheckSum(sum string) error {
	if !regexp.MustCompile(sumText).MatchString(sum) {
		return api.Errorf(api.CodeInvalid, "%.80q is not a SHA-256", sum).WithRemedy("write 64 hex digits in lower case")
	}
	return nil
}

// ArchiveName is the file of a release for one architecture.
func ArchiveName(version, arch string) string {
	return "incumbent_" + version + "_linux_" + arch + ".tar.gz"
}

// ParseSums finds the release in a [SumsFile].
func ParseSums(text string) (api.UpgradeRequest, error) {
	r, pattern := api.UpgradeRequest{Archives: map[string]string{}}, regexp.MustCompile(sumsLine)
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		m := pattern.FindStringSubmatch(strings.TrimSpace(line))
		if m == nil {
			continue
		}
		if r.Version != "" && r.Version != m[2] {
			return r, api.Errorf(api.CodeInvalid, "%s lists both %s and %s", SumsFile, r.Version, m[2]).WithRemedy("keep one release in a folder")
		}
		r.Version, r.Archives[m[3]] = m[2], strings.ToLower(m[1])
	}
	if r.Version == "" {
		return r, api.Errorf(api.CodeInvalid, "%s lists no %s", SumsFile, ArchiveName("VERSION", "ARCH")).
			WithRemedy("name a folder that `make package` made")
	}
	return r, nil
}

// CopyVerified copies an archive, and fails unless it has the checksum.
func CopyVerified(to io.Writer, archive io.Reader, sum string) error {
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(to, hash), io.LimitReader(archive, api.MaxReleaseSize+1))
	switch got := hex.EncodeToString(hash.Sum(nil)); {
	case err != nil:
		return err
	case size > api.MaxReleaseSize:
		return api.Errorf(api.CodeInvalid, "the archive is larger than %d MiB", api.MaxReleaseSize>>20).WithRemedy("check that it is a release")
	case got != sum:
		return api.Errorf(api.CodeChecksumMismatch, "the archive's SHA-256 is %s, not %s", got, sum).WithRemedy("download the release again")
	}
	return nil
}

// Stage verifies an archive and unpacks it, whole or not at all. An *api.Error
// is a fault of the release, which another try would meet again.
func (s Store) Stage(ctx context.Context, version, sum string, archive io.Reader) error {
	if err := CheckVersion(version); err != nil {
		return err
	}
	temp := filepath.Join(string(s), ".staging")
	defer func() { _ = os.RemoveAll(temp) }() // The next Prune removes what is left.
	if err := errors.Join(os.RemoveAll(temp), os.MkdirAll(temp, 0o755)); err != nil {
		return err
	}
	saved, err := os.Create(filepath.Join(temp, "archive"))
	if err != nil {
		return err
	}
	defer saved.Close()
	if err := errors.Join(os.Remove(saved.Name()), CopyVerified(saved, archive, sum)); err != nil {
		return err
	}
	if err := unpack(io.NewSectionReader(saved, 0, api.MaxReleaseSize), temp); err != nil {
		return api.Errorf(api.CodeReleaseFailed, "cannot unpack %s: %v", version, err)
	}
	if err := check(ctx, temp, version); err != nil {
		return err
	}
	if err := os.RemoveAll(s.dir(version)); err != nil {
		return err
	}
	return durable.Rename(temp, s.dir(version))
}

// unpack takes only the programs, so no name in the archive becomes a path.
func unpack(archive io.Reader, dir string) error {
	unzipped, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	missing := []string{Command, Daemon, Watchdog}
	for files := tar.NewReader(io.LimitReader(unzipped, 4*api.MaxReleaseSize)); len(missing) > 0; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it lacks %s", strings.Join(missing, " and "))
		} else if err != nil {
			return err
		}
		i := slices.Index(missing, strings.TrimPrefix(header.Name, "./"))
		if i < 0 || header.Typeflag != tar.TypeReg {
			continue
		}
		if header.Size > api.MaxReleaseSize {
			return fmt.Errorf("%s is larger than %d MiB", missing[i], api.MaxReleaseSize>>20)
		}
		if err := durable.Copy(filepath.Join(dir, missing[i]), files, 0o755); err != nil {
			return err
		}
		missing = slices.Delete(missing, i, i+1)
	}
	return nil
}

// Check sees that a staged release can still run on this host.
func (s Store) Check(ctx context.Context, version string) error {
	if err := CheckVersion(version); err != nil {
		return err
	}
	return check(ctx, s.dir(version), version)
}

// check finds a wrong architecture and a noexec mount while nothing has changed.
func check(ctx context.Context, dir, version string) error {
	for _, program := range []string{Daemon, Watchdog, Command} {
		got, err := VersionOf(ctx, filepath.Join(dir, program))
		if err != nil {
			return api.Errorf(api.CodeReleaseFailed, "%s %s does not run here: %v", program, version, err)
		}
		if program == Daemon && got != version {
			return api.Errorf(api.CodeReleaseFailed, "the daemon in release %s says that it is %.80q", version, got)
		}
	}
	return nil
}

// VersionOf asks a program for its own version.
func VersionOf(ctx context.Context, program string) (string, error) {
	return ask(ctx, program, "--version")
}

// FeaturesOf asks a daemon for the features of its release.
func FeaturesOf(ctx context.Context, daemon string) ([]string, error) {
	const unknownFlag = 2
	out, err := ask(ctx, daemon, "--features")
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == unknownFlag {
		return nil, nil
	} else if err != nil {
		return nil, api.Errorf(api.CodeReleaseFailed, "%s does not list its features: %v", daemon, err)
	}
	return strings.Fields(out), nil
}

func ask(ctx context.Context, program, flag string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, flag)
	cmd.Env, cmd.WaitDelay = []string{PackagedVariable + "=1"}, time.Second
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}
