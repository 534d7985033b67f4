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
	CodeDrained         Code = "drained"
	CodeSpare           Code = "spare"
)

// What is wrong with a host.
const (
	CodeHostUnfit      Code = "host_unfit"
	CodeRuntimeMissing Code = "runtime_missing"
	CodeSaveFailed     Code = "save_failed"
	CodeNodeCloned     Code = "node_cloned"

	CodeCertificateExpiring Code = "certificate_expiring"
)

// CodeAddressCommandFailed is an addressCommand that cannot be run, or has failed.
const CodeAddressCommandFailed Code = "address_command_failed"

// What a candidate's checks find.
const (
	CodeAddressUnusable   Code = "address_unusable"
	CodeCheckFailed       Code = "check_failed"
	CodeCheckPending      Code = "check_pending"
	CodeRouteUnserved     Code = "route_unserved"
	CodePortTaken         Code = "port_taken"
	CodeStateDiskFull     Code = "state_disk_full"
	CodeFirewallRulesLost Code = "firewall_rules_lost"
	CodeDiskRefused       Code = "disk_refused"
	CodeDiskUnchecked     Code = "disk_unchecked"
	CodeDiskDegraded      Code = "disk_degraded"
)

// Why a route or the link port is not served.
const (
	CodePortInUse          Code = "port_in_use"
	CodeListenFailed       Code = "listen_failed"
	CodeConnectionsRefused Code = "connections_refused"
)

// What a Compose file asks for and gets in another way.
const (
	CodeLocalMount    Code = "local_mount"
	CodeComposeNotice Code = "compose_notice"
	CodeComposeFiles  Code = "compose_files"
)

// Why a policy is not in lease mode, or is about to leave it.
const (
	CodeParticipantsSettling  Code = "participants_settling"
	CodeInsufficientVoters    Code = "insufficient_voters"
	CodeIngressNotCapable     Code = "ingress_not_capable"
	CodeRelaysNotCapable      Code = "relays_not_capable"
	CodeCandidatesNotCapable  Code = "candidates_not_capable"
	CodeControllerUnsupported Code = "controller_unsupported"
	CodeSigningKeyPending     Code = "signing_key_pending"
	CodeDisabled              Code = "disabled"
)

// Warnings about a policy as it is applied.
const (
	CodeWitnessNearCandidate         Code = "witness_near_candidate"
	CodeNoEligibleWitness            Code = "no_eligible_witness"
	CodeConfiguredWitnessUnavailable Code = "configured_witness_unavailable"
	CodeAvailableMode                Code = "available_mode"
	CodeTooFewCandidates             Code = "too_few_candidates"
	CodeLegacyAuto                   Code = "legacy_failover_auto"
	CodeUnfenced                     Code = "unfenced"
	CodeSecretWithheld               Code = "secret_withheld"
	CodeSettingPending               Code = "setting_pending"
)

// Why an operation is refused, waits or fails.
const (
	CodeNodeExcluded   Code = "node_excluded"
	CodeNodeAlive      Code = "node_alive"
	CodeMajorityAtRisk Code = "majority_at_risk"
	CodeNowhereToRun   Code = "nowhere_to_run"
	CodeDaemonBusy     Code = "daemon_busy"
	CodeCancelled      Code = "cancelled"
	CodeTimedOut       Code = "timed_out"
	CodeHandoffMissed  Code = "handoff_missed"
	CodeRolledBack     Code = "rolled_back"
)

// Why a slot does not serve.
const (
	CodeCopyNotReady       Code = "copy_not_ready"
	CodeHolderUnreachable  Code = "holder_unreachable"
	CodeNoMajority         Code = "no_majority"
	CodeNoCandidate        Code = "no_candidate"
	CodePreparing          Code = "preparing"
	CodeTakeoverPending    Code = "takeover_pending"
	CodeAwaitingController Code = "awaiting_controller"
)

// Warnings that a status works out for itself.
const (
	CodeMarginExhausted Code = "voter_margin_exhausted"
	CodeZoneMajority    Code = "zone_majority"
	CodeNodeUnreachable Code = "node_unreachable"
	CodeLinkOneWay      Code = "link_one_way"
	CodeLinkLost        Code = "link_lost"
	CodeLagging         Code = "node_lagging"
	CodeProvisional     Code = "provisional_holder"
	CodeNoIngress       Code = "no_ingress"
	CodeSettingsExposed Code = "settings_exposed"
)

// Why a policy's data keeps it where it is.
const (
	CodeLocalData       Code = "local_data"
	CodeDataLeftBehind  Code = "data_left_behind"
	CodeDataAmbiguous   Code = "data_ambiguous"
	CodeSingleCandidate Code = "single_candidate"
	CodeNotRolledBack   Code = "not_rolled_back"
	CodeImageMoved      Code = "image_moved"
)

// CodeAddressInUse is a new floating address that some machine has already.
const CodeAddressInUse Code = "address_in_use"

// What is said of a policy's systemd units.
const (
	CodeUnitUnfit   Code = "unit_unfit"
	CodeUnitRunning Code = "unit_running"
	CodeUnitAtBoot  Code = "unit_at_boot"
)

// What can go wrong with an upgrade.
const (
	CodeChecksumMismatch Code = "checksum_mismatch"
	CodeReleaseFailed    Code = "release_failed"
	CodeUpgradeTimedOut  Code = "upgrade_timed_out"
	CodeUpgradeCancelled Code = "upgrade_cancelled"
	CodeRestartTooSlow   Code = "restart_may_cost_slot"
	CodeWatchdogOutdated Code = "watchdog_outdated"
)

// Why a call was refused, or got no answer.
const (
	CodeInvalid               Code = "invalid"
	CodeNotFound              Code = "not_found"
	CodeConflict              Code = "conflict"
	CodeBusy                  Code = "policy_busy"
	CodeUnauthorized          Code = "unauthorized"
	CodeForbidden             Code = "forbidden"
	CodeRateLimited           Code = "rate_limited"
	CodeInternal              Code = "internal"
	CodeNewerVersion          Code = "newer_version"
	CodeStateDamaged          Code = "state_damaged"
	CodeNotJoined             Code = "not_joined"
	CodeAlreadyJoined         Code = "already_joined"
	CodeNotController         Code = "not_controller"
	CodeDaemonUnreachable     Code = "daemon_unreachable"
	CodeControllerUnreachable Code = "controller_unreachable"
	CodeControllersAtRisk     Code = "controllers_at_risk"
	CodeSingleController      Code = "single_controller"
	CodeWebhookFailed         Code = "webhook_failed"
	CodeNoLeader              Code = "no_leader"
	CodeOutcomeUnknown        Code = "outcome_unknown"
	CodeRecovering            Code = "controller_recovering"
	CodeTokenInvalid          Code = "token_invalid"
	CodeTokenExpired          Code = "token_expired"
	CodeTokenUsed             Code = "token_used"
	CodeWrongCluster          Code = "wrong_cluster"
	CodeNameTaken             Code = "name_taken"
	CodeNodeRemoved           Code = "node_removed"
	CodeImageUnresolved       Code = "image_unresolved"
	CodeImageDiffers          Code = "image_differs"
	CodeAdoptFailed           Code = "adopt_failed"
	CodeSecretMissing         Code = "secret_missing"
	CodeBackupDamaged         Code = "backup_damaged"
	CodeBackupStale           Code = "backup_stale"
)

// What a node's config asks for and the node does not have.
const (
	CodeClockUnreadable Code = "freeze_clock_unreadable"
	CodeResetUnarmed    Code = "reset_unarmed"
	CodeConfigIgnored   Code = "config_ignored"
)

// What happens to a volume or a cold standby.
const (
	CodeWaitingForDisk Code = "waiting_for_disk"
	CodeDiskFailed     Code = "disk_failed"
	CodeDiskLost       Code = "disk_lost"
	CodeDiskFull       Code = "disk_full"
	CodeDiskUnfenced   Code = "disk_unfenced"
	CodePowerFailed    Code = "power_failed"
)

// What is wrong with a mirror.
const (
	CodeDataWaiting  Code = "data_waiting"
	CodeDataDegraded Code = "data_degraded"
	CodeDataSyncing  Code = "data_syncing"
	CodeDataGrowing  Code = "data_growing"
	CodeDataUnknown  Code = "data_unknown"
	CodeMirrorUnfit  Code = "mirror_unfit"
	CodeMirrorFailed Code = "mirror_failed"
)
