package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNoMistakeRepeatsAWebhooksURL(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	for _, text := range []string{
		"events: URL", "webhook: URL", "events: {webhook:URL}", "events:\n  webhook:URL", "events: {webhook: [URL]}",
		"events: {retention: URL}", "URL", "URL: 1", "events: {webhook: \"URL}",
	} {
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "URL", "https://h.invalid/planted")), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); err == nil || strings.Contains(err.Error(), "planted") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}
