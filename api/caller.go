package api

import "context"

type callerKey struct{}

// WithCaller notes who makes a call, for the events that it leaves.
func WithCaller(ctx context.Context, caller string) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf is what WithCaller noted, or "".
func CallerOf(ctx context.Context) string {
	caller, _ := ctx.Value(callerKey{}).(string)
	return caller
}

// RootOn names a caller that used a node's socket.
func RootOn(node string) string { return "root on " + node }

// TokenNamed names a caller that showed an API token.
func TokenNamed(name string) string { return "API token " + name }
