package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagError words a mistake in any flag of any command.
func flagError(cmd *cobra.Command, err error) error {
	bad, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return unknownFlag(cmd, err)
	}
	flag, cause := bad.GetFlag(), bad.Unwrap()
	// The library's own types pass on the words of the Go function that parses them.
	var takes string
	switch kind := flag.Value.Type(); {
	case kind == "bool":
		takes = "true or false"
	case kind == "uint16":
		takes = fmt.Sprintf("a number from 0 to %d", math.MaxUint16)
	case errors.Is(cause, strconv.ErrRange):
		takes = "a smaller number"
	case strings.HasPrefix(kind, "uint"):
		takes = "a whole number, 0 or more"
	case strings.HasPrefix(kind, "int"):
		takes = "a whole number"
	case kind == "stringSlice":
		takes = "names with commas between them"
	default:
		return badCallf("--%s: %v", flag.Name, cause)
	}
	return badCallf("--%s takes %s, not %q", flag.Name, takes, bad.GetValue())
}
