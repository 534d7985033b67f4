package container

import "path/filepath"

// In gives the runtime its own folders inside a node's.
func In(socket, stateDir, runDir string) Options {
	return Options{Socket: socket, StateDir: filepath.Join(stateDir, "containers"), RunDir: filepath.Join(runDir, "containers")}
}
