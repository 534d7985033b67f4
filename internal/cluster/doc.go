// Package cluster is what members say to each other apart from heartbeats:
// their identities, the documents that the controller signs, and their reports.
// Nodes and the controller both import it, and it imports neither.
package cluster
