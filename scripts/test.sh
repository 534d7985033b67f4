#!/usr/bin/env bash
# Runs the packages that need a lab, one at a time and as root, and then the unit
# tests under the race detector. Prints a line for each lab test and the whole
# output of any that fails. Under CI a skipped test is a failure. Or, with:
#   unit                     only the unit tests, without root or the race detector
#   compile-race             compiles the unit tests for the race detector, and runs none
#   chaos true|false [FLAGS] the controllers' faults and then the chaos test, with the race detector or without
#   bench [PATTERN [FLAGS]], released, vm [PATTERN [FLAGS]], demo-mirror
set -euo pipefail
cd "$(dirname "$0")/.."
export CGO_ENABLED=0

# These packages' unit tests run without the race detector. The code that they
# test starts no goroutine, and they compute for long.
no_race='/(sim|controller/plan|api/policyfile|internal/keepalived)$'
# Of the lab's packages only this one runs with it: it is quick, and has the most goroutines.
lab_race=$(go list ./traffic)

uses_lab='[[ ][^ ]*/lab/labtest[] ]'
test_imports='{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.TestImports}} {{.XTestImports}}{{end}}'

packages=$(go list -f "$test_imports" ./...)
mapfile -t lab < <(grep "$uses_lab" <<<"$packages" | cut -d' ' -f1)
mapfile -t unit < <(grep -v "$uses_lab" <<<"$packages" | cut -d' ' -f1)
mapfile -t unit_plain < <(printf '%s\n' "${unit[@]}" | grep -E "$no_race")
mapfile -t unit_race < <(printf '%s\n' "${unit[@]}" | grep -vE "$no_race")

# Tests leave vet to `make lint`.
case ${1:-} in
unit) exec go test -vet=off "${unit[@]}" ;;
compile-race) CGO_ENABLED=1 exec go list -race -test -export "${unit_race[@]}" "$lab_race" >/dev/null ;;
esac

# Built here, so that root never needs the go command or its caches.
export INCUMBENT_BIN=$PWD/.tools/lab
go build -tags grpcnotrace -buildvcs=false -ldflags='-s -w' -o "$INCUMBENT_BIN/" ./cmd/... ./lab/testapp/cmd/workload ./vmtests/agent/cmd/guest-agent

as_root=()
if [[ $EUID != 0 ]]; then
	as_root=(-exec 'sudo --preserve-env=CI,INCUMBENT_BIN,INCUMBENT_LAB_LOGS,INCUMBENT_LAB_RUNTIMES,INCUMBENT_RUNTIMES_CACHE,INCUMBENT_VM_CACHE')
	echo "Lab tests need root, and use sudo."
	sudo --validate
fi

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
		go run ./lab/chart bench.txt docs/internals/performance.svg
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

# chaos RACE FLAGS... keeps its programs apart, so that no other test gets a race
# build. The test workload stays static, since its image has no C library.
chaos() {
	local programs=$PWD/.tools/lab-chaos pace=()
	rm -rf "$programs"
	cp -r "$INCUMBENT_BIN" "$programs"
	if [[ $1 != false ]]; then
		CGO_ENABLED=1 go build -race -tags grpcnotrace -buildvcs=false -o "$programs/" ./cmd/incumbentd ./cmd/incumbent-watchdog
		# Each request costs a TLS handshake, which is so slow in a race build that the usual load swamps two cores.
		pace=(-pace 200ms)
	fi
	INCUMBENT_BIN=$programs exec go test "${as_root[@]}" -tags chaos -run '^(TestLeaders|TestTheLeaderIsLostAtEachStepOfAnUpgrade|TestChaos)$' -failfast -v -count=1 -timeout 0 ./lab/e2e "${pace[@]}" "${@:2}"
}

case ${1:-} in
released) build_released && exec go test "${as_root[@]}" -tags released -run Released -v -count=1 ./lab/e2e ;;
bench) bench "${2:-.}" "${@:3}" ;;
chaos) chaos "${@:2}" ;;
vm) exec go test "${as_root[@]}" -tags vm -run "${2:-.}" -v -count=1 -timeout 120m ./vmtests "${@:3}" ;;
esac

log=$(mktemp) aside=$(mktemp)
trap 'rm -f "$log" "$aside"' EXIT

# The demo is a test that tells what it does. The rest of its output is shown if it fails.
if [[ ${1:-} == demo-mirror ]]; then
	echo "The first run builds the guests' image, which takes a few minutes."
	go test "${as_root[@]}" -tags vm -run '^TestAMirrorKeepsEveryWriteThroughAPowerCut$' -v -count=1 -timeout 30m ./vmtests 2>&1 |
		tee "$log" | sed -un 's/^mirror: //p' && exit
	cat "$log" && exit 1
fi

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

# The lab's tests mostly wait on real timers. These read no clock, so they use the cores
# meanwhile and give them up at once: a session of their own is what autogroup ranks.
setsid --wait sh -c '{ echo 19 >/proc/self/autogroup; } 2>/dev/null; exec chrt --idle 0 "$@"' sh \
	go test -v -vet=off -timeout 60m "${unit_plain[@]}" >"$aside" 2>&1 &
computing=$!

status=0
for package in "${lab[@]}"; do
	[[ $package != "$lab_race" ]] || continue
	go test -v -vet=off -count=1 -timeout 60m "${as_root[@]}" "$package" 2>&1 | condense yes || status=1
done
# These come last, so that CI can compile them while the lab waits on its timers.
CGO_ENABLED=1 go test -v -vet=off -race -count=1 "${as_root[@]}" "$lab_race" 2>&1 | condense yes || status=1
wait $computing || status=1
condense no <"$aside"
# By default each process under the race detector sleeps for a second as it exits, and the command's tests start hundreds.
GORACE=atexit_sleep_ms=20 CGO_ENABLED=1 go test -v -vet=off -race "${unit_race[@]}" 2>&1 | condense no || status=1

count() { grep -c "^ *--- $1: " "$log" || true; }
grep -E '^ *--- (FAIL|SKIP): ' "$log" || true
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
if [[ -n ${CI:-} && $(count SKIP) != 0 ]]; then
	echo "Under CI nothing may skip." >&2
	status=1
fi
exit $status
