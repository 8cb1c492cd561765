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
    - forbidigo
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
    forbidigo:
      forbid:
        - {pattern: '\.(Get)?Journal$', msg: only lifecycle reads or writes an operation's journal}
    testifylint:
      # Some tests compare JSON as text on purpose: parsed, its long numbers would be rounded.
      disable: [encoded-compare]
    # Imports run downwards only. docs/architecture.md has the layers.
    depguard:
      rules:
        helm-and-kubernetes:
          files: ["!**/internal/connector/**", "!**/test/sandbox/**", "!**/test/harness/**", "!**/test/e2e/**", "!**/hack/**"]
          list-mode: lax
          # Neither of these has a type of Helm or Kubernetes.
          allow: [sigs.k8s.io/yaml, github.com/kdumgr/kdumgr/internal/connector/local]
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
          files: ["!$test", "!**/test/sandbox/**", "!**/test/harness/**", "!**/hack/**", "!**/internal/connector/chart/worker/**", "!**/internal/connector/kube/execplugin/**", "!**/internal/connector/local/**", "!**/internal/helmcli/**"]
          deny:
            - {pkg: os/exec, desc: the server runs no program but itself and those of --allow-exec}
        server:
          files: ["**/internal/server/**"]
          list-mode: lax
          deny: &ours [{pkg: github.com/kdumgr/kdumgr, desc: not a layer below this one}]
          allow:
            - github.com/kdumgr/kdumgr/internal/webhook
            - &fleet github.com/kdumgr/kdumgr/internal/fleet
            - &auth github.com/kdumgr/kdumgr/internal/auth
            - github.com/kdumgr/kdumgr/internal/stack
            - github.com/kdumgr/kdumgr/internal/clusters
            - &events github.com/kdumgr/kdumgr/internal/events
            - &monitor github.com/kdumgr/kdumgr/internal/monitor
            - &lifecycle github.com/kdumgr/kdumgr/internal/lifecycle
            - &catalog github.com/kdumgr/kdumgr/internal/catalog
            - &operation github.com/kdumgr/kdumgr/internal/operation
            - &store github.com/kdumgr/kdumgr/internal/store
            - &telemetry github.com/kdumgr/kdumgr/internal/telemetry
            - &records github.com/kdumgr/kdumgr/internal/proto
            - &memory github.com/kdumgr/kdumgr/internal/memory
            - &version github.com/kdumgr/kdumgr/internal/version
            - &kdu github.com/kdumgr/kdumgr/internal/kdu
            - &api github.com/kdumgr/kdumgr/proto
        cli:
          files: ["**/internal/cli/**"]
          list-mode: lax
          deny: *ours
          allow: [&client github.com/kdumgr/kdumgr/internal/client, *api]
        console:
          files: ["**/internal/console/**"]
          list-mode: lax
          deny: *ours
          allow: [*client, *api]
        helmcli:
          files: ["**/internal/helmcli/**"]
          list-mode: lax
          deny: *ours
          allow: [github.com/kdumgr/kdumgr/internal/helmcli, github.com/kdumgr/kdumgr/internal/connector/local, *client, *api]
        client:
          files: ["**/internal/client/**"]
          list-mode: lax
          deny: *ours
          allow: [*version, *api]
        lifecycle:
          files: ["**/internal/lifecycle/**"]
          list-mode: lax
          deny: *ours
          allow:
            - *monitor
            - *catalog
            - *operation
            - &connector github.com/kdumgr/kdumgr/internal/connector
            - &fsync github.com/kdumgr/kdumgr/internal/fsync
            - &lease github.com/kdumgr/kdumgr/internal/lease
            - &retry github.com/kdumgr/kdumgr/internal/retry
            - &lru github.com/kdumgr/kdumgr/internal/lru
            - &wakeup github.com/kdumgr/kdumgr/internal/wakeup
            - *store
            - *records
            - *kdu
            - *api
        stack:
          files: ["**/internal/stack/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*lifecycle, *operation, *store, *lease, *retry, *records, *kdu, *api]
        clusters:
          files: ["**/internal/clusters/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow: [*lifecycle, *monitor, *catalog, *operation, *connector, *fsync, *store, *lease, *retry, *records, *kdu, *api]
        monitor:
          files: ["**/internal/monitor/**"]
          list-mode: lax
          deny: *ours
          allow: [*connector, &replica github.com/kdumgr/kdumgr/internal/replica, *store, *telemetry, *lru, *retry, *records, *kdu, *api]
        fleet:
          files: ["**/internal/fleet/*.go"]
          list-mode: lax
          deny: *ours
          allow: [*fleet, *auth, *lifecycle, *monitor, *replica, *catalog, *operation, *connector, *fsync, *store, *lru, *retry, *wakeup, *records, *kdu, *api]
        # The decisions of a rollout may read neither a store nor a cluster. They use the connector only for its label selectors.
        rollout:
          files: ["**/internal/fleet/rollout/**"]
          list-mode: lax
          deny: *ours
          allow: [*fleet, *connector, *lru, *records, *kdu, *api]
        events-and-replica:
          files: ["**/internal/events/**", "**/internal/replica/**"]
          list-mode: lax
          deny: *ours
          allow: [*store, *retry, *wakeup, *records, *kdu, *api]
        catalog:
          files: ["**/internal/catalog/**"]
          list-mode: lax
          deny: *ours
          allow:
            - *catalog
            - *connector
            - &egress github.com/kdumgr/kdumgr/internal/egress
            - *lru
            - *fsync
            - *store
            - *memory
            - *retry
            - *records
            - *kdu
            - *api
        webhook:
          files: ["**/internal/webhook/**"]
          list-mode: lax
          deny: *ours
          allow: [*auth, *events, *store, *egress, *lru, *retry, *wakeup, *records, *kdu, *api]
        operation:
          files: ["**/internal/operation/**"]
          list-mode: lax
          deny: *ours
          allow: [*operation, *telemetry, *store, &quota github.com/kdumgr/kdumgr/internal/quota, *memory, *lru, *lease, *retry, *records, *kdu, *api]
        # The connector may not import the stored records. Only lifecycle turns its results into journal entries.
        connector:
          files: ["**/internal/connector/**"]
          list-mode: lax
          deny: *ours
          allow: [*connector, *egress, *lease, *quota, *memory, *lru, *retry, *wakeup, *kdu, *api]
        auth:
          files: ["**/internal/auth/**"]
          list-mode: lax
          deny: *ours
          allow: [*store, *egress, *records, *kdu, *api]
        stores:
          files: ["**/internal/store/**", "**/internal/fsync/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            [*egress, github.com/kdumgr/kdumgr/internal/seal, github.com/kdumgr/kdumgr/internal/disk, github.com/kdumgr/kdumgr/compat, *memory, *lease, *retry, *wakeup, *records, *kdu, *api]
        leaves:
          files: ["**/internal/egress/**", "**/internal/seal/**", "**/internal/telemetry/**", "**/internal/lease/**", "**/internal/quota/**", "**/internal/lru/**", "**/internal/retry/**", "**/internal/wakeup/**", "**/internal/memory/**", "**/internal/disk/**", "**/internal/version/**"]
          list-mode: lax
          deny: *ours
          allow: [*records, *kdu, *api]
        kdu:
          files: ["**/internal/kdu/**"]
          list-mode: lax
          deny: *ours
          allow: [*api]
  exclusions:
    rules:
      # The end-to-end tests are written in the harness's terms, so they import it with a dot.
      - {path: test/e2e/, linters: [revive], text: dot-imports}
      # operation saves the journal, and keeps the deadline and the count of dead servers in it.
      - {path: '(internal/(lifecycle|operation)/[^/]+\.go|_test\.go)$', linters: [forbidigo]}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kdumgr/kdumgr]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
