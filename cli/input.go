package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/userfile"
)

// stdin is the file name that stands for standard input.
const stdin = "-"

func inputName(path string) string {
	if path == stdin {
		return "standard input"
	}
	return path
}

// readUpTo reads a file, or standard input, and stops one byte past limit.
func readUpTo(path string, limit int) ([]byte, error) {
	// Ctrl-C ends a pipe's writer too. It must end this program at once, before half a file is taken for the whole.
	signal.Stop(interrupts)
	defer catchInterrupts()
	f := os.Stdin
	if path != stdin {
		var err error
		if f, err = userfile.Open(path); err != nil {
			return nil, fileError("read", path, err)
		}
		defer f.Close()
	}
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, fileError("read", inputName(path), err)
	}
	return data, nil
}

func readInput(path string, limit int) ([]byte, error) {
	data, err := readUpTo(path, limit)
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %v", inputName(path), api.Bytes(limit))
	}
	return data, err
}

// typed waits for a read of standard input, which no context ends, or for Ctrl-C.
func typed(ctx context.Context, read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// confirm asks on standard error, and takes only "y" or "yes" on standard input for consent.
func (a *app) confirm(ctx context.Context, question string) bool {
	a.err.printf("%s ", question)
	line, err := typed(ctx, func() ([]byte, error) { return bufio.NewReader(io.LimitReader(os.Stdin, 256)).ReadBytes('\n') })
	if err != nil || !a.err.terminal {
		a.err.printf("\n")
	}
	answer := strings.ToLower(strings.TrimSpace(string(line)))
	return answer == "y" || answer == "yes"
}

// durationFlag reads a flag as the policy file reads a duration.
type durationFlag struct{ *api.Duration }

func (durationFlag) Type() string { return "DURATION" }

func (d durationFlag) Set(text string) error {
	if err := d.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if *d.Duration <= 0 {
		return fmt.Errorf("%s is not above zero", text)
	}
	return nil
}
