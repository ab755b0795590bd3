#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# lib/ktap.sh itself: each way in which a test can go wrong does fail it. It needs no tracer.
# shellcheck disable=SC2016 # The code in quotes is for the inner shell.
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=selftests/lib/ktap.sh
. "$HERE/lib/ktap.sh"

SHELL_UNDER_TEST=${BASH:-sh}
OUTPUT=$(mktemp)
trap 'rm -f "$OUTPUT"' EXIT

# run_file CODE: runs a file of tests. Fills OUTPUT, and sets `status`.
run_file() {
	status=0
	"$SHELL_UNDER_TEST" -c ". '$HERE/lib/ktap.sh'; $1; finish" >"$OUTPUT" 2>&1 || status=$?
}

# ends_with STATUS COUNTS CODE
ends_with() {
	run_file "$3"
	[ "$status $(tail -n 1 "$OUTPUT")" = "$1 # $2" ] || fail "$(cat "$OUTPUT" && echo "status $status: $3")"
}

# fails CODE...: each CODE fails a test, though the test's last command succeeds.
fails() {
	local code
	for code in "$@"; do ends_with 1 '0 passed, 1 failed, 0 skipped' "body() { $code; true; }; check a body"; done
}

passes() {
	local code
	for code in "$@"; do ends_with 0 '1 passed, 0 failed, 0 skipped' "body() { $code; }; check a body"; done
}

set_up_and_clean_up() {
	run_file 'exec 3>&1; first() { echo first >&3; }; before_each first
		body() { defer "echo last >&3"; defer "echo second >&3"; false; }; check a body; check b true'
	expect_equal "$(grep -xE 'first|second|last' "$OUTPUT" | xargs)" 'first second last first'
	ends_with 1 '0 passed, 1 failed, 0 skipped' 'before_each false; check a true'
}

skips() {
	ends_with 0 '1 passed, 0 failed, 2 skipped' 'check a true; skip_rest why; check b false; check c false'
	expect_match '^ok 3 c # SKIP why$' "$OUTPUT"
	ends_with 4 '0 passed, 0 failed, 1 skipped' 'skip a why'
	ends_with 1 '0 passed, 0 failed, 0 skipped' true
}

between_tests() {
	run_file 'check a true; false; check b true'
	expect_equal "$status $(tail -n 1 "$OUTPUT")" '1 ok 1 a'
}

waiting() {
	passes 'cd "$(mktemp -d)"; (sleep 1; echo a >late) & eventually grep -q a late; rm -r "$PWD"'
	# bash judges by statuses, and not by standard error.
	[ -n "${BASH_VERSION:-}" ] || fails 'noisy() { : "$(cat /missing)"; }; eventually noisy'
	fails 'seq() { echo 1 2; }; eventually cat /missing'
	expect_match '^# failed: cat: .*missing' "$OUTPUT"
}

# This one is outside `check`, since a `check` that could not fail would pass all of the others.
fails false

check "a sound test passes" passes true 'expect_equal "$(echo a)" a' 'expect_empty true' \
	'expect_error missing cat /missing' 'expect_no_match b /dev/null' 'sleep 9 & kill $!; wait $! || true' \
	'expect_equal "$(seq 30000 | first_lines 1)" 1'
check "a command that fails in a pipe fails the test" fails 'false | cat' 'cat /missing | sort'
check "so does one in an argument" fails ': "$(cat /missing)"' ': "$(cat /missing | sort)"' \
	'expect_equal "$(echo a; cat /missing)" a' 'expect_equal "$(cat /missing; echo a)" a'
check "a silent failure is not taken for empty output" fails 'expect_equal "$(false)" ""' \
	'expect_equal "$(false)" "$(false)"' 'expect_empty false'
check "fail works from a subshell, a pipe, a condition and the background" fails '(fail a) || true' \
	'fail a | cat || true' ': "$(fail a 2>/dev/null)"' 'if (fail a); then :; fi' 'fail a & wait'
check "each assertion can fail" fails 'expect_equal a b' 'expect_empty echo a' 'expect_between 3 1 2' \
	'expect_between "" 0 2' 'expect_match b /dev/null' 'expect_no_match root /etc/passwd' \
	'expect_no_match a /missing' 'expect_no_match a /' 'expect_no_match "(" /etc/passwd' \
	'expect_error a echo a' 'expect_error other cat /missing'
check "a wait is judged by its last try" waiting
check "set-up runs before each test, and deferred code after a failure" set_up_and_clean_up
check "skips are counted, and are not passes" skips
check "a failure between two tests ends the file" between_tests
finish
