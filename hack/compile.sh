#!/bin/sh
# Compiles packages into Go's build cache and shows the progress, since `go build` can be silent for minutes.
# It prints nothing if there is little to compile.
set -eu

stale=$(go list -deps -f '{{if .Stale}}{{.ImportPath}}{{end}}' "$@")
total=$(printf '%s\n' "$stale" | wc -l | tr -d ' ')
[ "$total" -ge 50 ] || exit 0

echo "Compiling $total Go packages. Go caches them, so this happens once."
# With -v, Go prints each package as it begins to compile it. The command that the caller runs next reports any error.
go list -export -v -f '' "$@" 2>&1 >/dev/null | {
  count=0
  while read -r package; do
    count=$((count + 1))
    [ $((count % 25)) -ne 0 ] || echo "  $count of $total: $package"
  done
}
