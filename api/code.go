package api

// Code is the stable name of a reason, a warning or an error.
type Code string

// Why a copy stopped.
const (
	CodeLeaseExpired  Code = "lease_expired"
	CodeSuperseded    Code = "superseded"
	CodeHostFrozen    Code = "host_frozen"
	CodeCrashed       Code = "workload_crashed"
	CodeUnhealthy     Code = "workload_unhealthy"
	CodeStartFailed   Code = "start_failed"
	CodePrepareFailed Code = "prepare_failed"
	CodeFenceFailed   Code = "fence_failed"
	CodeCopyUnknown   Code = "copy_unknown"
	CodeHandoff       Code = "handoff"
	CodeStopped       Code = "stopped"
	CodeShutdown      Code = "shutdown"
	CodeUnreachable   Code = "service_unreachable"
)

// Why a node is excluded.
const (
	CodeOffline         Code = "offline"
	CodeWatchdogMissing Code = "watchdog_missing"
	CodeDaemonOutdated  Code = "daemon_outdated"
	CodeIdentityPending Code = "identity_pending"
)

// What is wrong with a host.
const (
	CodeHostUnfit      Code = "host_unfit"
	CodeRuntimeMissing Code = "runtime_missing"
	CodeSaveFailed     Code = "save_failed"
	CodeNodeCloned     Code = "node_cloned"

	CodeCertificateExpiring Code = "certificate_expiring"
)

// Why a route or the link port is not served.
const (
	CodePortInUse    Code = "port_in_use"
	CodeListenFailed Code = "listen_failed"
)

// What a Compose file asks for and gets in another way.
const (
	CodeLocalMount    Code = "local_mount"
	CodeComposeNotice Code = "compose_notice"
)
