# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
# KTAP output and assertions, for tests in a guest and for tests that boot guests.
#
# A failing command between two tests ends the file, which then has no plan and counts as a failure.

set -e
# shellcheck disable=SC3040 # Older releases of dash lack it.
if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi

KSFT_SKIP=4

tests_passed=0 tests_failed=0 tests_skipped=0
set_ups='' deferred='' skip_reason='' test_errors=''
echo "KTAP version 1"

# before_each FUNCTION: every later test starts with FUNCTION, after those that were named earlier.
before_each() { set_ups="$set_ups $1"; }

# defer CODE: runs when the current test ends, however it ends. The latest runs first.
defer() {
	deferred="$1; $deferred"
	trap 'set +e; eval "$deferred"' EXIT
}

# `set -e` misses a failure in a command substitution that is an argument. bash can trap that. Other
# shells cannot, so there anything on standard error fails the test.
catch_hidden_failures() {
	if [ -z "${BASH_VERSION:-}" ]; then
		exec 2>>"$test_errors"
		return
	fi
	# shellcheck disable=SC3041 # This is bash.
	set -E
	# shellcheck disable=SC2016,SC2154,SC3047 # Status 141 is SIGPIPE: the reader had all that it wanted.
	trap 'error_status=$?; [ $error_status = 141 ] || echo "status $error_status: $BASH_COMMAND" >>"$test_errors"' ERR
}

run_check() {
	local set_up
	set -e
	catch_hidden_failures
	for set_up in $set_ups; do "$set_up"; done
	"$@"
}

# The shell reports each process that a test has killed, and that is no error.
has_errors() { [ -s "$test_errors" ] && grep -qavxE 'Terminated|Killed' "$test_errors"; }

tests_run() { echo $((tests_passed + tests_failed + tests_skipped)); }

# check DESCRIPTION COMMAND...: one test, in a subshell. Any failing command in it fails it.
check() {
	local description="$1" output status
	shift
	if [ -n "$skip_reason" ]; then
		skip "$description" "$skip_reason"
		return
	fi
	output=$(mktemp)
	test_errors=$(mktemp)
	# Within a condition, the shell would ignore the test's `set -e`.
	set +e
	(run_check "$@") >"$output" 2>&1
	status=$?
	set -e
	if [ "$status" -eq 0 ] && ! has_errors; then
		tests_passed=$((tests_passed + 1))
		sed -n 's/^note: /# /p' "$output"
		echo "ok $(tests_run) $description"
	else
		tests_failed=$((tests_failed + 1))
		cat "$output" "$test_errors" | tail -n 80 | awk '{ print "# " $0 }'
		echo "not ok $(tests_run) $description"
	fi
	rm -f "$output" "$test_errors"
	test_errors=''
}

# skip DESCRIPTION REASON
skip() {
	tests_skipped=$((tests_skipped + 1))
	echo "ok $(tests_run) $1 # SKIP $2"
}

# skip_rest REASON: every later test of the file is skipped.
skip_rest() { skip_reason=$1; }

finish() {
	echo "1..$(tests_run)"
	echo "# $tests_passed passed, $tests_failed failed, $tests_skipped skipped"
	if [ "$tests_failed" -gt 0 ] || [ "$(tests_run)" -eq 0 ]; then exit 1; fi
	[ "$tests_passed" -gt 0 ] || exit "$KSFT_SKIP"
	exit 0
}

# fail MESSAGE: fails the current test, even from a subshell, a pipe or a condition.
fail() {
	if [ -n "$test_errors" ]; then echo "failed: $*" >>"$test_errors"; else echo "$*" >&2; fi
	exit 1
}

# note TEXT: shown even if the test passes.
note() { echo "note: $*"; }

# expect_equal GOT WANTED. A command that fails prints nothing too, so WANTED cannot be empty.
expect_equal() {
	[ -n "$2" ] || fail "got '$1', and the wanted value is empty; expect_empty is for that"
	[ "$1" = "$2" ] || fail "got '$1', wanted '$2'"
}

# expect_empty COMMAND...: COMMAND succeeds, and prints nothing.
expect_empty() {
	local said
	said=$("$@") || fail "status $?: $*"
	[ -z "$said" ] || fail "'$*' printed '$said'"
}

# expect_between NUMBER MIN MAX
expect_between() {
	{ [ "$1" -ge "$2" ] && [ "$1" -le "$3" ]; } || fail "got '$1', wanted $2 to $3"
}

# expect_match REGEX FILE
expect_match() { grep -aqE -- "$1" "$2" || fail "$(cat "$2" && echo "nothing above matches '$1'")"; }

# expect_no_match REGEX FILE. cat reads the file, because busybox's grep ignores a read error.
expect_no_match() {
	local status=0
	{ cat "$2" || fail "cannot read $2"; } | grep -aE -- "$1" || status=$?
	[ "$status" -eq 1 ] || fail "the lines above match '$1'"
}

# fails_with MESSAGE COMMAND...: whether COMMAND fails, and says MESSAGE. Sets `said`.
fails_with() {
	local wanted="$1"
	shift
	! said=$("$@" 2>&1) || return 1
	case $said in
	*"$wanted"*) ;;
	*) return 1 ;;
	esac
}

# expect_error MESSAGE COMMAND...
expect_error() { fails_with "$@" || fail "wanted a failure that says '$1', got '$said': $*"; }

# eventually COMMAND...: waits a minute or more for COMMAND to succeed. Only the last try's standard
# error counts, since an earlier one may look for a file that a background job has yet to make.
eventually() {
	local _ try_errors
	try_errors=$(mktemp)
	for _ in $(seq 600); do
		if "$@" 2>"$try_errors"; then
			cat "$try_errors" >&2
			rm "$try_errors"
			return 0
		fi
		sleep 0.1
	done
	fail "$(cat "$try_errors" && echo "never succeeded: $*")"
}

# first_lines COUNT: unlike head, this reads all of its input, so no writer in a pipe gets SIGPIPE.
first_lines() { awk -v count="$1" 'NR <= count'; }

# has_config OPTION...: whether the kernel under test has each OPTION, and lacks each !OPTION.
has_config() {
	local option config="${KERNEL_DOT_CONFIG:-/tmp/kernel.config}"
	if [ -z "${KERNEL_DOT_CONFIG:-}" ] && [ ! -s "$config" ]; then
		zcat /proc/config.gz >"$config" 2>/dev/null || cat "/boot/config-$(uname -r)" >"$config" || true
	fi
	[ -s "$config" ] || fail "Bail out! The kernel's configuration is missing."
	for option in "$@"; do
		case $option in
		!*) ! grep -q "^CONFIG_${option#!}=y" "$config" || return 1 ;;
		*) grep -q "^CONFIG_$option=y" "$config" || return 1 ;;
		esac
	done
}

# require OPTION...: the later tests of the file are only for such kernels.
require() { has_config "$@" || skip_rest "not for this kernel ($*)"; }

# check_if 'OPTION...' DESCRIPTION COMMAND...: a test that is only for such kernels.
check_if() {
	local options="$1"
	shift
	# shellcheck disable=SC2086 # A list of words.
	if has_config $options; then check "$@"; else skip "$1" "not for this kernel ($options)"; fi
}
