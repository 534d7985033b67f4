package cli

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
)

// confirm asks on standard error, and takes only "y" or "yes" on standard input for consent.
func (a *app) confirm(question string) error {
	a.err.printf("%s [y/N] ", question)
	// No context ends this read, so Ctrl-C must end the program.
	signal.Reset()
	line, err := bufio.NewReader(io.LimitReader(os.Stdin, 64)).ReadString('\n')
	if err != nil || !a.err.terminal {
		a.err.printf("\n")
	}
	if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
		return nil
	}
	return errors.New("nothing was changed: answer yes, or give --yes")
}
