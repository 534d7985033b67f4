package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Error is a refusal that names its cause and what to do about it.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// Errorf makes an Error with no remedy yet.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// WithRemedy returns a copy of the error that says what to do.
func (e *Error) WithRemedy(format string, args ...any) *Error {
	return &Error{Code: e.Code, Message: e.Message, Remedy: fmt.Sprintf(format, args...)}
}

// And joins two refusals of one kind. The first may be nil.
func (e *Error) And(next *Error) *Error {
	if e == nil {
		return next
	}
	return &Error{Code: e.Code, Message: e.Message + "\n" + e.Remedy + "\n" + next.Message, Remedy: next.Remedy}
}

func (e *Error) Error() string {
	if e.Remedy == "" {
		return e.Message
	}
	return e.Message + "; " + e.Remedy
}

// NoSuchPolicy refuses a name that is not among the known, and suggests the one that was meant.
func NoSuchPolicy(name string, known []string) *Error {
	err := Errorf(CodeNotFound, "there is no policy %q", name)
	if near, ok := NearestName(name, known); ok {
		return err.WithRemedy("did you mean %q?", near)
	}
	return err.WithRemedy("`incumbent status` lists the policies")
}

// NearestName is [Nearest] for things that users number. It never offers n1 for n3: that is another thing, not a slip.
func NearestName(name string, known []string) (string, bool) {
	stem := func(s string) string { return strings.Join(strings.FieldsFunc(s, unicode.IsDigit), "") }
	return Nearest(name, slices.DeleteFunc(slices.Clone(known), func(other string) bool { return stem(other) == stem(name) }))
}

// FaultRemedy is for a copy that keeps failing. One that never ran has no output to read.
func FaultRemedy(fault Code, policy string) string {
	if fault == CodeCrashed || fault == CodeUnhealthy {
		return "see `incumbent logs " + policy + "`"
	}
	return "mend that on the hosts, or change the policy"
}

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return ""
}
