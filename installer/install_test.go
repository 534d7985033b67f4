package installer

import (
	"os/exec"
	"strings"
	"testing"
)

// Without its last line the script only defines its functions, and touches nothing.
func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	for from, refused := range map[string]bool{
		"https://example.com/r": false, "/srv/release": false,
		"http://127.0.0.1:8080/r": false, "http://localhost": false, "http://[::1]/r": false,
		"http://example.com/r": true, "http://127.0.0.1.example.com": true, "http://127.0.0.1@example.com": true, "http://127.0.0.999": true,
	} {
		out, err := exec.CommandContext(t.Context(), "bash", "-c", `source <(sed '$d' install.sh); parse --from "$1"`, "-", from).CombinedOutput()
		if (err != nil) != refused || strings.Contains(string(out), "plain HTTP") != refused {
			t.Errorf("%s: %v: %s", from, err, out)
		}
	}
}
