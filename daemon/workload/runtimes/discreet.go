package runtimes

import (
	"errors"
	"regexp"
	"strings"
)

// quoting is where runc and dockerd begin to quote a container's command or variables.
var quoting = regexp.MustCompile(`exec:? ["/]|environment variable`)

var startCauses = []string{
	"executable file not found", "no such file or directory", "permission denied", "exec format error", "is a directory", "not a directory",
}

// Discreet returns a runtime's error without the settings that it quotes, since errors reach status, the log and events.
func Discreet(err error) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	at := quoting.FindStringIndex(text)
	if at == nil {
		return err
	}
	told := "its command or its variables were refused"
	for _, cause := range startCauses {
		if strings.Contains(text[at[0]:], cause) {
			told = "its program cannot be run: " + cause
			break
		}
	}
	if _, atFault := errors.AsType[*CommandError](err); atFault {
		return &CommandError{Cause: told}
	}
	return errors.New(told)
}
