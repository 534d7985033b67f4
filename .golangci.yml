version: "2"

run:
  timeout: 25m
  build-tags: [bench, chaos, model, released, vm]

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
        lease-and-api-stand-alone:
          files: ["**/lease/*.go", "**/api/*.go", "!$test"]
          deny:
            - pkg: github.com/incumbent-ha/incumbent
              desc: lease and api import nothing of ours
        api-subpackages:
          files: ["**/api/*/**"]
          list-mode: lax
          allow: [github.com/incumbent-ha/incumbent/api]
          deny:
            - pkg: github.com/incumbent-ha/incumbent
              desc: api imports nothing of ours
        decisions-are-pure:
          files: ["**/lease/*.go", "**/daemon/agent/*.go", "!$test"]
          deny:
            - {pkg: os, desc: decisions do no I/O}
            - {pkg: net$, desc: decisions do no I/O}
            - {pkg: crypto/rand, desc: randomness is passed in}
        watchdog-stands-apart:
          files: ["**/watchdog/**", "**/cmd/incumbent-watchdog/**"]
          deny:
            - pkg: github.com/incumbent-ha/incumbent/daemon
              desc: the watchdog must work when the daemon does not
        failover-needs-no-controller:
          files: ["**/daemon/**", "**/gate/**", "**/watchdog/**", "**/cluster/**", "!$test"]
          deny:
            - pkg: github.com/incumbent-ha/incumbent/controller
              desc: the failover path imports no controller package
        cli-uses-the-api:
          files: ["**/cli/**", "**/cmd/incumbent/**", "!$test"]
          deny:
            - {pkg: github.com/incumbent-ha/incumbent/daemon, desc: cli talks to nodes through api}
            - {pkg: github.com/incumbent-ha/incumbent/controller, desc: cli talks to nodes through api}
        product-needs-no-lab:
          files: ["$all", "!$test", "!**/lab/**", "!**/cmd/incumbent-lab/**", "!**/vmtests/**"]
          deny:
            - {pkg: github.com/incumbent-ha/incumbent/lab, desc: only tests use the lab}
            - {pkg: github.com/incumbent-ha/incumbent/vmtests, desc: only tests use VMs}
  exclusions:
    presets: [std-error-handling, common-false-positives]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
