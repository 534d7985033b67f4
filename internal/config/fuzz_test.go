package config

import (
	"os"
	"path/filepath"
	"testing"
)

func FuzzWhatLoadsIsValid(f *testing.F) {
	f.Add([]byte(newFile))
	f.Add([]byte("\ufeffversion: 1\r\nroles: [Runner, relay]\r\napi: {listen: 7443}\r\nreset: {timeout: 20s}\r\n"))
	f.Add([]byte("a: &a [*a]\n---\n"))
	path := filepath.Join(f.TempDir(), "config.yaml")
	f.Fuzz(func(t *testing.T, text []byte) {
		if err := os.WriteFile(path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := Load(path)
		if err != nil {
			return
		}
		if err := c.Validate(); err != nil {
			t.Fatalf("it loads, and then: %v", err)
		}
		if changes := differences(c, c.Normalized()); len(changes) > 0 {
			t.Fatalf("saving it would change %v", changes)
		}
	})
}
