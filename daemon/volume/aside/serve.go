package aside

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// Main does not return if this is a [Process]. A program that has one calls it first of all.
func Main() {
	if os.Args[0] != name {
		return
	}
	var (
		cancels sync.Map
		sending sync.Mutex
	)
	for requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var r request
		if requests.Decode(&r) != nil {
			os.Exit(0) // The parent has gone, and nothing more may begin in its name.
		}
		if r.Job == "" {
			if cancel, ok := cancels.Load(r.ID); ok {
				cancel.(context.CancelFunc)()
			}
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		cancels.Store(r.ID, cancel)
		go func() {
			defer cancel()
			defer cancels.Delete(r.ID)
			answer := serve(ctx, r)
			sending.Lock()
			defer sending.Unlock()
			_ = replies.Encode(answer) // It fails only if the parent has gone.
		}()
	}
}

func serve(ctx context.Context, r request) reply {
	result, err := jobs[r.Job](ctx, r.Args)
	text, marshalErr := json.Marshal(result)
	if err = errors.Join(err, marshalErr); err == nil {
		return reply{ID: r.ID, Result: text}
	}
	f := &failure{Text: err.Error(), Status: -1}
	f.Errno, _ = errors.AsType[syscall.Errno](err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		f.Status = exit.ExitCode()
	}
	return reply{r.ID, text, f}
}

// ParentIsDying reports whether the parent has been killed or has exited, and yet is still there.
func ParentIsDying() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", os.Getppid()))
	return isDying(string(status))
}

// isDying reads /proc/PID/status. The first thread has either ended, or is the one that cannot.
func isDying(status string) bool {
	for line := range strings.Lines(status) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":\t")
		pending, _ := strconv.ParseUint(value, 16, 64)
		if key == "State" && strings.HasPrefix(value, "Z") {
			return true
		}
		if key == "SigPnd" && pending&(1<<(syscall.SIGKILL-1)) != 0 {
			return true
		}
	}
	return false
}
