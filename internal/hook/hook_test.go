package hook

import "testing"

func TestAFailureQuotesNothingOfAPrivateCommand(t *testing.T) {
	for want, argv := range map[string][]string{
		"it: exit status 3: *** *** *** away":    {"sh", "-c", `echo "$0" "'$1'" "x$0" $WHY; exit 3`, "--password=hunter2", "a!b@c#"},
		"it: no such file or directory":          {"/hunter2"},
		"it: executable file not found in $PATH": {"hunter2"},
	} {
		if err := RunPrivate(t.Context(), "it", argv, "WHY=away"); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
