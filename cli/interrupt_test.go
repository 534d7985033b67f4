package cli

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// project makes a folder with a policy, its Compose file and a pipe, and a command that runs in it.
func project(t *testing.T, compose string, args ...string) (cmd *exec.Cmd, said *strings.Builder) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd, said = exec.CommandContext(ctx, "incumbent", args...), new(strings.Builder)
	cmd.Dir, cmd.Stderr = t.TempDir(), said
	noError(t, os.WriteFile(filepath.Join(cmd.Dir, "app.yaml"), []byte("{name: app, compose: compose.yaml}"), 0o600))
	noError(t, os.WriteFile(filepath.Join(cmd.Dir, "compose.yaml"), []byte(compose), 0o600))
	noError(t, os.WriteFile(filepath.Join(cmd.Dir, "web.yaml"), []byte("services: {web: {image: web}}"), 0o600))
	noError(t, syscall.Mkfifo(filepath.Join(cmd.Dir, "pipe"), 0o600))
	return cmd, said
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASignalEndsWorkThatHeedsNoContext(t *testing.T) {
	t.Parallel()
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		cmd, said := project(t, "services: {web: {image: web, env_file: pipe}}", "validate", "-f", "app.yaml")
		noError(t, cmd.Start())
		// This returns once the command has opened the pipe too.
		writer, err := os.OpenFile(filepath.Join(cmd.Dir, "pipe"), os.O_WRONLY, 0)
		noError(t, err)
		noError(t, cmd.Process.Signal(signal))
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitFailed || said.String() != "error: interrupted\n" {
			t.Errorf("%v: %v, saying %q", signal, err, said)
		}
		noError(t, writer.Close())
	}
}

func TestAWaitSaysThatItStoppedAfterReadingStandardInput(t *testing.T) {
	t.Parallel()
	socket := fmt.Sprintf("@incumbent-test-%d", os.Getpid())
	l, err := net.Listen("unix", socket)
	noError(t, err)
	defer l.Close()
	cmd, said := project(t, "", "apply", "-f", "-", "--wait", "--socket", socket)
	cmd.Stdin = strings.NewReader("{name: web, image: web}")
	noError(t, cmd.Start())
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost {
				_, _ = io.WriteString(w, `{"results": [{"policy": "web", "outcome": "created"}]}`)
				return
			}
			_ = cmd.Process.Signal(os.Interrupt)
			<-r.Context().Done()
		}))
	}()
	if err := cmd.Wait(); !strings.Contains(said.String(), "stopped waiting") {
		t.Errorf("%v, saying %q", err, said)
	}
}

func TestAnInputWithNoEndIsRefused(t *testing.T) {
	t.Parallel()
	doubling := "V0=12345678\n"
	for i := range 25 {
		doubling += fmt.Sprintf("V%d=${V%d}${V%[2]d}\n", i+1, i)
	}
	for compose, says := range map[string]string{
		"services: {web: {image: web, env_file: /dev/zero}}": "/dev/zero is larger than the limit of 1MiB",
		"services: {web: {image: web, env_file: pipe}}":      "pipe: it is a pipe, and no program has opened it for writing within the limit of 3s",
		"include: [pipe]": "pipe is a pipe or a device",
		"include: [{path: web.yaml, env_file: doubling.env}]": "compose.yaml: reading it, with the files that it names, takes more than the limit of 256MiB",
	} {
		cmd, said := project(t, compose, "validate", "-f", "app.yaml")
		noError(t, os.WriteFile(filepath.Join(cmd.Dir, "doubling.env"), []byte(doubling), 0o600))
		noError(t, cmd.Start())
		// Should a limit be missing, the machine is spared.
		noError(t, unix.Prlimit(cmd.Process.Pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: 8 << 30, Max: 8 << 30}, nil))
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitFailed || !strings.Contains(said.String(), says) {
			t.Errorf("%s: %v, saying %.300q", compose, err, said)
		}
	}
}

// slowError stands for a program that is stalled as it reports.
type slowError struct{}

func (slowError) Error() string {
	time.Sleep(tidyTime)
	return "too much"
}

func TestAStalledProgramStillSaysWhyItEnds(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	noError(t, err)
	defer r.Close()
	sayLast(w, slowError{})
	noError(t, w.Close())
	if said, err := io.ReadAll(r); string(said) != "error: too much\n" {
		t.Errorf("it said %q: %v", said, err)
	}
}

func TestAFullStandardErrorDoesNotHoldAnInterruptedProgram(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	noError(t, err)
	defer r.Close()
	defer w.Close()
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	noError(t, err)
	_, err = w.Write(make([]byte, size))
	noError(t, err)

	cmd, _ := project(t, "services: {web: {image: web, env_file: pipe}}", "validate", "-f", "app.yaml")
	cmd.Stderr = w
	noError(t, cmd.Start())
	writer, err := os.OpenFile(filepath.Join(cmd.Dir, "pipe"), os.O_WRONLY, 0)
	noError(t, err)
	defer writer.Close()
	noError(t, cmd.Process.Signal(os.Interrupt))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitFailed {
		t.Errorf("it ended with %v", err)
	}
}
