package testapp

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Order makes copies misbehave. It is a file in the lab's folder, so it reaches
// a copy that has no network or has not started yet.
type Order string

// The orders. All but Crash hold until they are withdrawn.
const (
	Crash         Order = "crash"
	CrashAtStart  Order = "crash-at-start"
	IgnoreSIGTERM Order = "ignore-sigterm"
	Unhealthy     Order = "unhealthy"   // /healthz answers 503
	SlowHealth    Order = "slow-health" // /healthz takes 5 s
)

// Everywhere stands for every node.
const Everywhere = "all"

func (o Order) file(labDir, node string) string {
	return filepath.Join(labDir, "order."+node+"."+string(o))
}

// Give gives the order to the copies on a node.
func (o Order) Give(labDir, node string) error { return os.WriteFile(o.file(labDir, node), nil, 0o644) }

// Withdraw takes the order back.
func (o Order) Withdraw(labDir, node string) error {
	if err := os.Remove(o.file(labDir, node)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *process) ordered(o Order) bool {
	for _, node := range []string{p.identity.Load().Node, Everywhere} {
		if _, err := os.Stat(o.file(p.dir, node)); err == nil {
			return true
		}
	}
	return false
}

// take uses up an order that counts once.
func (p *process) take(o Order) bool {
	return os.Remove(o.file(p.dir, p.identity.Load().Node)) == nil || os.Remove(o.file(p.dir, Everywhere)) == nil
}
