package cluster

// WorkloadKind is a kind of workload. A host may be able to run one kind and not another.
type WorkloadKind string

// Containers is the zero WorkloadKind, so a stored record that names no kind is theirs.
const Containers WorkloadKind = ""

// WorkloadKind says what runs under the policy's lease.
func (m *Manifest) WorkloadKind() WorkloadKind { return Containers }
