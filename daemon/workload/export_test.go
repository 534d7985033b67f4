package workload

import "github.com/incumbent-ha/incumbent/internal/cluster"

const RecordVersion = recordVersion

var ReadJSON = readJSON

// ChooseBy stands in for the manifest's own choice of a kind.
func (m *Manager) ChooseBy(kindOf func(*cluster.Manifest) cluster.WorkloadKind) { m.kindOf = kindOf }
