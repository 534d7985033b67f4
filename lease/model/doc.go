// Package model holds two Promela models, and the tests that have Spin check them:
// `make model`. lease.pml is of package lease, and insync.pml of a mirror's in-sync
// set. They are written by hand, so a change to a rule needs the same change here.
package model
