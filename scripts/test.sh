#!/usr/bin/env bash
# Runs the unit tests, then the packages that need a lab, one at a time and as
# root. Prints a line for each lab test and the whole output of any that fails.
# Under CI a skipped test is a failure. With "bench [PATTERN [FLAGS]]",
# "chaos [FLAGS]", "released" or "vm [PATTERN]", runs that instead.
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0

# Built here, so that root never needs the go command or its caches.
export INCUMBENT_BIN=$PWD/.tools/lab
go build -tags grpcnotrace -buildvcs=false -ldflags='-s -w' -o "$INCUMBENT_BIN/" ./cmd/... ./lab/testapp/cmd/workload ./vmtests/agent/cmd/guest-agent

as_root=()
if [[ $EUID != 0 ]]; then
	as_root=(-exec 'sudo --preserve-env=CI,INCUMBENT_BIN,INCUMBENT_LAB_LOGS,INCUMBENT_VM_CACHE')
	echo "Lab tests need root, and use sudo."
	sudo --validate
fi

uses_lab='[[ ][^ ]*/lab/labtest[] ]'
test_imports='{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.TestImports}} {{.XTestImports}}{{end}}'

# bench PATTERN FLAGS... runs one package at a time. A benchmark in a lab takes its
# own samples, so it runs once. The flags are those of lab/e2e.
bench() {
	local pattern=$1 status=0 packages package imports flags
	shift
	packages=$(go list -tags bench -f "$test_imports" ./lab/... ./gate/... ./traffic/... ./daemon/...)
	# shellcheck disable=SC2016 # the fields are dpkg's
	dpkg-query --show --showformat '${Package}: ${Version}\n' \
		containerd corosync docker.io haproxy keepalived pacemaker wrk >bench.txt 2>/dev/null || true
	while read -r -u 3 package imports; do
		grep -qs '^func Benchmark' "${package#"$(go list -m)"/}"/*_test.go || continue
		flags=()
		[[ ! $imports =~ $uses_lab ]] || flags=(-benchtime 1x)
		[[ $package != */lab/e2e ]] || flags+=("$@")
		go test "${as_root[@]}" -tags bench -run '^$' -bench "$pattern" -v -timeout 0 "$package" "${flags[@]}" 2>&1 | tee -a bench.txt || status=1
	done 3<<<"$packages"
	# A pattern with a slash runs only a part of the comparison.
	if [[ $status == 0 && $pattern != */* ]] && grep -q '^BenchmarkFailover/' bench.txt; then
		go run ./lab/chart bench.txt docs/performance.svg
	fi
	exit $status
}

# build_released needs the repository's history.
build_released() {
	local commit=6395b05158731df63b33f75a19df5396abc4f0b3 source=.tools/released-source
	rm -rf $source && mkdir -p $source
	git archive $commit | tar -x -C $source
	(cd $source && go build -tags grpcnotrace -buildvcs=false -o "$INCUMBENT_BIN/released/" \
		-ldflags='-s -w -X github.com/incumbent-ha/incumbent/api.Version=0.0.1' ./cmd/incumbent ./cmd/incumbentd ./cmd/incumbent-watchdog)
}

case ${1:-} in
released) build_released && exec go test "${as_root[@]}" -tags released -run Released -v -count=1 ./lab/e2e ;;
bench) bench "${2:-.}" "${@:3}" ;;
chaos) exec go test "${as_root[@]}" -tags chaos -run '^TestChaos$' -v -count=1 -timeout 0 ./lab/e2e "${@:2}" ;;
vm) exec go test "${as_root[@]}" -tags vm -run "${2:-.}" -v -count=1 -timeout 60m ./vmtests ;;
esac

packages=$(go list -f "$test_imports" ./...)
mapfile -t unit < <(grep -v "$uses_lab" <<<"$packages" | cut -d' ' -f1)
mapfile -t lab < <(grep "$uses_lab" <<<"$packages" | cut -d' ' -f1)

log=$(mktemp)
trap 'rm -f "$log"' EXIT

# condense SHOW-PASSES reads the output of go test -v.
condense() {
	local line held=''
	tee -a "$log" | while IFS= read -r line; do
		case $line in
		'--- PASS'*) [[ $1 == no ]] || echo "$line" ;;
		'--- FAIL'* | '--- SKIP'* | FAIL*) echo "$held$line" ;;
		ok[[:space:]]*) echo "$line" ;;
		*) held+=$line$'\n' && continue ;;
		esac
		held=''
	done
}

status=0
go test -v "${unit[@]}" 2>&1 | condense no || status=1
for package in "${lab[@]}"; do
	go test -v -count=1 -timeout 60m "${as_root[@]}" "$package" 2>&1 | condense yes || status=1
done

count() { grep -c "^ *--- $1: " "$log" || true; }
grep -E '^ *--- (FAIL|SKIP): ' "$log" || true
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
if [[ -n ${CI:-} && $(count SKIP) != 0 ]]; then
	echo "Under CI nothing may skip." >&2
	status=1
fi
exit $status
