package aside

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
	"testing"
)

func TestMain(m *testing.M) {
	Main()
	leaveService = func(int) error { return nil }
	os.Exit(m.Run())
}

var testJob = Define("test", func(ctx context.Context, what string) (int, error) {
	switch what {
	case "wait":
		<-ctx.Done()
		return 0, ctx.Err()
	case "errno":
		return 0, fmt.Errorf("open: %w", syscall.ENOENT)
	case "status":
		return 1, exec.Command("sh", "-c", "exit 4").Run()
	case "die":
		os.Exit(1)
	}
	return os.Getpid(), nil
})

func TestJobsRunInAnotherProcessThatComesBack(t *testing.T) {
	var p Process
	ctx, cancel := context.WithCancelCause(t.Context())
	waited := make(chan error)
	go func() {
		_, err := testJob.Do(ctx, &p, "wait")
		waited <- err
	}()
	first, err := testJob.Do(t.Context(), &p, "")
	if err != nil || first == 0 || first == os.Getpid() {
		t.Fatalf("got %d, %v", first, err)
	}
	cause := errors.New("no longer wanted")
	if cancel(cause); !errors.Is(<-waited, cause) {
		t.Error("a job that was cancelled does not say why")
	}
	if _, err := testJob.Do(t.Context(), &p, "errno"); !errors.Is(err, syscall.ENOENT) || !errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EIO) {
		t.Errorf("got %v", err)
	}
	result, err := testJob.Do(t.Context(), &p, "status")
	if f, ok := errors.AsType[*failure](err); !ok || f.ExitCode() != 4 || result != 1 {
		t.Errorf("got %d, %v", result, err)
	}
	if _, err := testJob.Do(t.Context(), &p, "die"); err == nil {
		t.Error("a job whose process died has worked")
	}
	if second, err := testJob.Do(t.Context(), &p, ""); err != nil || second == first {
		t.Errorf("got %d, %v, after %d", second, err, first)
	}
}

func TestAParentThatCannotEndIsTold(t *testing.T) {
	for status, want := range map[string]bool{
		"State:\tZ (zombie)\nSigPnd:\t0000000000000000\n":     true,
		"State:\tD (disk sleep)\nSigPnd:\t0000000000000100\n": true,
		"State:\tD (disk sleep)\nSigPnd:\t0000000000004000\n": false,
		"Name:\tZ\nState:\tT (stopped)\nPid:\t100\n":          false,
	} {
		if isDying(status) != want {
			t.Errorf("%q: want %v", status, want)
		}
	}
}
