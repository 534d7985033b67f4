version: "2"

run:
  timeout: 25m
  build-tags: [bench, chaos, guest, model, released, vm]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - misspell
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  settings:
    errorlint:
      errorf: false
    nolintlint:
      require-specific: true
      require-explanation: true
    revive:
      rules:
        - name: blank-imports
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disable-checks-on-methods, disable-stuttering-check]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
    depguard:
      rules:
        lease:
          files: ["${config-path}/lease/**", "${config-path}/bpf/**", "${config-path}/units/**", "${config-path}/api/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/incumbent-ha/incumbent/api/stream]
          deny: &ours [{pkg: github.com/incumbent-ha/incumbent, desc: "docs/architecture.md has the directions of imports"}]
        policy-file:
          files: ["${config-path}/api/*/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/internal/yamlfile
          deny: *ours
        internal:
          files: ["${config-path}/internal/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/lease
            - github.com/incumbent-ha/incumbent/internal
          deny: *ours
        gate:
          files: ["${config-path}/gate/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/lease
            - github.com/incumbent-ha/incumbent/internal
            - github.com/incumbent-ha/incumbent/bpf
            - github.com/incumbent-ha/incumbent/gate
          deny: *ours
        watchdog:
          files: ["${config-path}/watchdog/**", "${config-path}/cmd/incumbent-watchdog/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/lease
            - github.com/incumbent-ha/incumbent/internal
            - github.com/incumbent-ha/incumbent/gate
            - github.com/incumbent-ha/incumbent/watchdog
          deny: *ours
        traffic:
          files: ["${config-path}/traffic/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/lease
            - github.com/incumbent-ha/incumbent/internal
            - github.com/incumbent-ha/incumbent/gate
            - github.com/incumbent-ha/incumbent/traffic
          deny: *ours
        daemon:
          files: ["${config-path}/daemon/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/lease
            - github.com/incumbent-ha/incumbent/internal
            - github.com/incumbent-ha/incumbent/gate
            - github.com/incumbent-ha/incumbent/traffic
            - github.com/incumbent-ha/incumbent/units
            - github.com/incumbent-ha/incumbent/daemon
          deny: *ours
        controller:
          files: ["${config-path}/controller/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/lease
            - github.com/incumbent-ha/incumbent/internal
            - github.com/incumbent-ha/incumbent/controller
          deny: *ours
        cli:
          files: ["${config-path}/cli/**", "${config-path}/cmd/incumbent/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/incumbent-ha/incumbent/api
            - github.com/incumbent-ha/incumbent/internal
            - github.com/incumbent-ha/incumbent/cli
          deny: *ours
        a-placement-knows-no-runtime:
          files: ["${config-path}/daemon/workload/*.go", "!$test"]
          deny:
            - {pkg: github.com/incumbent-ha/incumbent/daemon/workload/containers, desc: what runs is behind Workload}
            - {pkg: github.com/incumbent-ha/incumbent/daemon/workload/runtimes, desc: what runs is behind Workload}
        decisions-are-pure:
          files: ["${config-path}/lease/*.go", "${config-path}/daemon/agent/**", "${config-path}/daemon/mesh/paths/*.go", "${config-path}/controller/{plan,roll,seats,audit}/*.go", "${config-path}/internal/view/*.go", "!$test"]
          deny:
            - {pkg: os, desc: decisions do no I/O}
            - {pkg: net$, desc: decisions do no I/O}
            - {pkg: crypto/rand, desc: randomness is passed in}
        only-the-command-imports:
          files: ["!${config-path}/cli/**", "!$test"]
          deny:
            - {pkg: github.com/incumbent-ha/incumbent/internal/keepalived, desc: the daemon has no use for it}
        the-daemon-needs-no-lab:
          files: ["${config-path}/cmd/incumbentd/**", "!$test"]
          deny:
            - {pkg: github.com/incumbent-ha/incumbent/lab, desc: only tests use the lab}
            - {pkg: github.com/incumbent-ha/incumbent/vmtests, desc: only tests use VMs}
            - {pkg: github.com/incumbent-ha/incumbent/sim, desc: only tests use the simulator}
  exclusions:
    presets: [std-error-handling, common-false-positives]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
