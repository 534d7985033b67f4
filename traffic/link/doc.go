// Package link owns the path from an ingress to a placement: mutual TLS, direct
// or through a relay that cannot read it, behind a window that the kernel keeps.
// It decides no window, starts no copy and imports no controller package.
//
//	ingress                      relay                      runner
//	Dialer ─────────────────── direct ───────────────────▶ Holder ─▶ copy
//	Dialer ──── leg ──────────▶ Relay ◀────────── leg ──── Holder ─▶ copy
//	Sessions ── session ──────▶ Relay ◀────── session ──── Sessions
//
// Connections are dialled ahead as spares. A spare belongs to a pair of nodes and
// carries only pings. It joins a link, and goes behind that link's filter, when a
// client needs it. So one small pool serves every policy, and no spare waits out
// a retransmission back-off for having sat behind a closed filter.
//
// Runners use the same paths to fetch images from each other: see fetch.go.
// Controllers use them to run a command in a copy: see exec.go.
//
// wire.go states the frames, and limits.go every bound and timeout. shares.go
// divides the limits among routes and clients.
package link
