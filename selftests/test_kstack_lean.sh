#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Lean mode's promise, against the fixture's own stack pointer, the full tracer and the threads' peaks.
# shellcheck source=selftests/lib/lean.sh
. "$(dirname "$0")/lib/lean.sh"

# start_lean [OPTION...]: returns once a recording has unhooked the fixture's hot functions. The
# file "patched" then lists the others.
start_lean() {
	start_spinning
	kstack record "$@" >stdout 2>stderr &
	recorder=$!
	defer "kill $recorder 2>/dev/null || true"
	eventually is_lean
	stop_spinning
}

# finish_lean STATUS
finish_lean() {
	local status=0
	kill "$recorder"
	wait "$recorder" || status=$?
	[ "$status" -eq "$1" ] || fail "$(cat stdout stderr && echo "status $status, not $1")"
}

# while_lean COMMAND...: a slow guest looks idle, and is soon sampled again with every function hooked.
while_lean() {
	eventually is_lean
	"$@"
	is_lean || while_lean "$@"
}

# The full tracer's maximum for the fixture's command $2, with the largest random offset.
full_maximum() {
	exits 0 kstack record --floor 0 --filter :mod:fixture_lean -o full.json -- sh -c "echo $2 >$LEAN"
	sed -n "s/^Deepest $1 stack: \\([0-9]*\\) bytes.*/\\1/p" stdout
}

# keeps_promise STACK COMMAND: the command runs in a thread that then exits.
keeps_promise() {
	local full
	full=$(full_maximum "$@")
	expect_between "$full" "$(noted_depth "$LEAN")" $(($(noted_depth "$LEAN") + RANDOM_OFFSET))
	start_lean --lean --limit 6k
	while_lean sh -c "echo $2 >$LEAN"
	finish_lean 1
	expect_between "$(used "$1")" $((full - 512)) $((full + 512 + SANITIZER_FRAMES))
	sed -n '/^  "peaks"/,$p' kstack.json | grep -A 2 "\"stack\": \"$1\"" >peak
	expect_between "$(first measured peak)" $(($(noted_depth "$LEAN") - 512)) "$STACK_SIZE"
	expect_match '^Lean mode unhooked [1-9][0-9]* functions' stdout
}

# The chain of a cycle that was seen has every turn.
cycle() {
	keeps_promise task "$1 60"
	expect_equal "$(sed '/^  "peaks"/q' kstack.json | grep -c "\"function\": \"lean_$1\"")" 61
}

choice() {
	start_lean --lean
	finish_lean 0
	expect_equal "$(grep -E 'recursion|pointer|unseen|leaf' patched | xargs)" 'lean_recursion lean_pointer'
	# Any three of the steps and the leaf, one below the other, span more than the bound.
	expect_match 'lean_step_[123]' patched
	expect_match 'lean_step_[34]' patched
	expect_between "$(grep -c lean_step patched)" 1 2
	expect_match 'lean_(above|below)' patched
	expect_match 'at most 512 bytes deeper' stdout
}

larger_bound() {
	start_lean --lean=2k
	finish_lean 0
	expect_equal "$(sed 1d patched | xargs)" 'lean_recursion lean_pointer cold_frame'
	expect_match 'at most 2048 bytes' stdout
}

note_cold_frame() { put cold "$LEAN" && noted_depth "$LEAN" >>depths; }

# This shell is older than the recording, and has been deeper.
old_thread() {
	local deepest
	put 'depth 14000' "$CHAINS"
	start_lean --lean --limit 12k
	while_lean note_cold_frame
	finish_lean 0
	# Each try has a random offset of its own, and leaves its peak.
	deepest=$(sort -n depths | tail -n 1)
	expect_between "$(first measured kstack.json)" $((deepest - 8)) $((deepest + 8))
}

# Only five eighths of that stack are painted, and no hook sees this recursion go past them.
interrupt_beyond_paint() {
	start_lean --lean --limit $((STACK_SIZE - 1024))
	while_lean put "interrupt $((STACK_SIZE * 5 / 8 / 100))" "$LEAN"
	finish_lean 2
	expect_match "interrupt stack's peak was near or beyond" stderr
	expect_no_match 'bytes deeper' stdout
}

later_module() {
	start_lean --lean
	load_fixture fixture_driver
	eventually is_lean
	patched >functions
	finish_lean 0
	expect_equal "$(grep -c '\[fixture_driver\]' functions)" \
		"$(grep -c '\[fixture_driver\]' "$TRACEFS/available_filter_functions")"
}

refusals() {
	exits 2 kstack record --lean=64 -- true
	expect_match 'between 128 and 4096' stderr
	exits 2 kstack record --lean --floor 2k -- true
	exits 0 kstack record --lean -- true
	expect_match '^Lean mode unhooked no function' stdout
	exits 2 kstack report kstack.json --baseline kstack.json
	expect_match 'record without --lean' stderr
}

check "cycles and long chains keep a hook, and other hot functions lose theirs" choice
check "a larger bound unhooks more" larger_bound
check "the promise holds for hot recursion, whose chain is whole" cycle recursion
check "and through a pointer" cycle pointer
check "for recursion that was not seen while learning" keeps_promise task 'unseen 60'
check "for a hot chain below a cold frame" keeps_promise task steps
check "for a cold frame that is never written, and calls a hot leaf" keeps_promise task cold
check "for such a frame in code that cannot be traced" keeps_promise task untraced
check "and in an interrupt" keeps_promise interrupt interrupt
check "an interrupt stack that outgrows its measure fails the gate" interrupt_beyond_paint
check "an old thread counts, but not its peak from before" old_thread
check "a module that is loaded later is hooked" later_module
check "a bad bound, a floor and a baseline are refused" refusals
finish
