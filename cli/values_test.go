package cli

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestNoFlagRefusesAValueInGosWords(t *testing.T) {
	gosWords, refused := regexp.MustCompile(`strconv|invalid (syntax|argument|duration)|out of range|time: |parse error|EOF`), 0
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			for _, value := range []string{"x", "", "-1", "1.5", "5 x", `a"b`, strings.Repeat("9", 30), strings.Repeat("9", 30) + "h"} {
				if err := cmd.Flags().Set(f.Name, value); err != nil && !strings.HasPrefix(err.Error(), "no such flag") {
					refused++
					if said := cmd.FlagErrorFunc()(cmd, err).Error(); gosWords.MatchString(said) || !strings.HasPrefix(said, "--"+f.Name) {
						t.Errorf("%s --%s=%s: %s", cmd.Name(), f.Name, value, said)
					}
				}
			}
		})
	})
	if refused < 100 {
		t.Errorf("only %d values were refused", refused)
	}
}

func TestASetbackIsShownOnceItLasts(t *testing.T) {
	var f forwards
	f.line(stepStandbys)
	if got := f.line(stepLease); got != stepStandbys {
		t.Errorf("at once it shows %q", got)
	}
	f.setback.since = time.Now().Add(-stuckFor)
	if got := f.line(stepLease); got != stepLease {
		t.Errorf("later it shows %q", got)
	}
}
