version: "2"
run:
  timeout: 30m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    testifylint:
      # Some tests compare JSON as text on purpose: parsed, its long numbers would be rounded.
      disable: [encoded-compare]
    # Imports run downwards only. docs/architecture.md has the layers.
    depguard:
      rules:
        helm-and-kubernetes:
          files: ["!**/internal/connector/**", "!**/test/sandbox/**", "!**/test/harness/**", "!**/test/e2e/**", "!**/hack/**"]
          deny:
            - {pkg: helm.sh, desc: only the connector knows Helm}
            - {pkg: k8s.io, desc: only the connector knows Kubernetes}
            - {pkg: sigs.k8s.io, desc: only the connector knows Kubernetes}
            - {pkg: github.com/kdumgr/kdumgr/internal/connector/, desc: the connector's parts have Helm and Kubernetes types}
        helm-actions:
          files: [$all]
          deny:
            - {pkg: helm.sh/helm/v3/pkg/action, desc: its actions cannot be cancelled or resumed}
            - {pkg: helm.sh/helm/v3/pkg/kube, desc: it reads and writes one object at a time}
        product:
          files: ["!$test", "!**/test/sandbox/**", "!**/test/harness/**", "!**/hack/**"]
          deny:
            - {pkg: github.com/kdumgr/kdumgr/test, desc: the sandbox and the test harness are never linked into kdumgr}
        programs:
          files: ["!$test", "!**/test/sandbox/**", "!**/test/harness/**", "!**/hack/**", "!**/internal/connector/chart/worker/**", "!**/internal/connector/kube/execplugin/**"]
          deny:
            - {pkg: os/exec, desc: kdumgr runs no program but itself and those of --allow-exec}
        server:
          files: ["**/internal/server/**"]
          list-mode: lax
          deny: &ours [{pkg: github.com/kdumgr/kdumgr, desc: not a layer below this one}]
          allow:
            - github.com/kdumgr/kdumgr/internal/auth
            - github.com/kdumgr/kdumgr/internal/stack
            - &lifecycle github.com/kdumgr/kdumgr/internal/lifecycle
            - &catalog github.com/kdumgr/kdumgr/internal/catalog
            - &operation github.com/kdumgr/kdumgr/internal/operation
            - &store github.com/kdumgr/kdumgr/internal/store
            - &telemetry github.com/kdumgr/kdumgr/internal/telemetry
            - &records github.com/kdumgr/kdumgr/internal/proto
            - &kdu github.com/kdumgr/kdumgr/internal/kdu
            - &api github.com/kdumgr/kdumgr/proto
        cli:
          files: ["**/internal/cli/**"]
          list-mode: lax
          deny: *ours
          allow: [*api]
        stack:
          files: ["**/internal/stack/**"]
          list-mode: lax
          deny: *ours
          allow: [*lifecycle, *operation, *store, *records, *kdu, *api]
        lifecycle:
          files: ["**/internal/lifecycle/**"]
          list-mode: lax
          deny: *ours
          allow: [*telemetry, *catalog, *operation, &connector github.com/kdumgr/kdumgr/internal/connector, &fsync github.com/kdumgr/kdumgr/internal/fsync, *store, *records, *kdu, *api]
        catalog:
          files: ["**/internal/catalog/**"]
          list-mode: lax
          deny: *ours
          allow: [*connector, github.com/kdumgr/kdumgr/internal/remote, &egress github.com/kdumgr/kdumgr/internal/egress, *fsync, *store, *records, *kdu, *api]
        operation:
          files: ["**/internal/operation/**"]
          list-mode: lax
          deny: *ours
          allow: [*telemetry, *store, *records, *kdu, *api]
        connector:
          files: ["**/internal/connector/**"]
          list-mode: lax
          deny: *ours
          allow: [*connector, *egress, *records, *kdu, *api]
        stores:
          files: ["**/internal/store/**", "**/internal/fsync/**", "**/internal/mongodb/**", "**/internal/remote/**", "**/internal/auth/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*egress, github.com/kdumgr/kdumgr/internal/seal, *records, *kdu, *api]
        leaves:
          files: ["**/internal/egress/**", "**/internal/seal/**", "**/internal/telemetry/**"]
          list-mode: lax
          deny: *ours
          allow: [*records, *kdu]
        kdu:
          files: ["**/internal/kdu/**"]
          list-mode: lax
          deny: *ours
          allow: [*api]
  exclusions:
    rules:
      # The end-to-end tests are written in the harness's terms, so they import it with a dot.
      - {path: test/e2e/, linters: [revive], text: dot-imports}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kdumgr/kdumgr]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
