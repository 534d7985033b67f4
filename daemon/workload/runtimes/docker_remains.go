package runtimes

import (
	"context"
	"os"
	"sync"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
)

// underneath is a connection to the containerd that dockerd uses.
type underneath struct {
	mu     sync.Mutex
	at     [2]string
	client *containerd.Client
}

func (u *underneath) connect(socket, namespace string) (*containerd.Client, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if at := [2]string{socket, namespace}; u.at != at {
		client, err := containerd.New(socket, containerd.WithDefaultNamespace(namespace), containerd.WithTimeout(reconnectWait))
		if err != nil {
			return nil, err
		}
		if u.client != nil {
			_ = u.client.Close() // Its containerd is no longer dockerd's.
		}
		u.at, u.client = at, client
	}
	return u.client, nil
}

func (u *underneath) close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.client == nil {
		return nil
	}
	return u.client.Close()
}

// clearRemains removes what containerd still has of a container that dockerd
// takes for stopped. dockerd deletes only a task that has stopped, and while
// another is left it refuses every start with "id already in use". It reports
// false only if there are remains, and they would not go.
func (u *underneath) clearRemains(ctx context.Context, tasks Prepared, id string) bool {
	// For an old dockerd the path is a guess.
	if _, err := os.Stat(tasks.Socket); err != nil {
		return true
	}
	client, err := u.connect(tasks.Socket, tasks.Namespace)
	if err != nil {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, undoWait)
	defer cancel()
	c, err := client.LoadContainer(ctx, id)
	if err != nil {
		return true
	}
	if err = clearTask(ctx, client, c); err == nil {
		err = c.Delete(ctx)
	}
	return err == nil || errdefs.IsNotFound(err)
}
