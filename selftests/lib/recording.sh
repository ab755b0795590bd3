# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
# For the tests of kstack record.

# shellcheck source=selftests/lib/kstack.sh
. "$(dirname "$0")/lib/kstack.sh"

CHAINS=/sys/kernel/debug/fixture_stack
# shellcheck disable=SC2034 # For the tests.
BRANCH=/sys/kernel/debug/fixture_branch
load_fixture fixture_stack
load_fixture fixture_branch

# The largest random offset, by KSTACK_OFFSET_MAX().
RANDOM_OFFSET=0
has_config !RANDOMIZE_KSTACK_OFFSET_DEFAULT || RANDOM_OFFSET=1008

# Under KASAN the last traced function calls its checks, whose frames a peak counts.
SANITIZER_FRAMES=0
# shellcheck disable=SC2034 # For the tests.
has_config !KASAN || SANITIZER_FRAMES=256

# The state that a recording must leave as it was. While the tracer is on, only a narrow filter
# keeps other calls from changing it.
state() {
	(cd "$TRACER" && grep '' enabled stack_floor stack_warn_size stack_trace_filter stack_max_size \
		stack_max_size_irq stack_trace stack_trace_irq stack_trace_top stack_functions)
	wc -l <"$TRACEFS/enabled_functions"
}

noted_depth() { awk '{ print $1; exit }' "${1:-$CHAINS}"; }

# used KIND: the summary's figure for that kind of stack.
used() { sed -n "s/^The $1 stack used \\(at least \\)\\?\\([0-9]*\\) of .*/\\2/p" stdout; }

# expect_chain TITLE NOTES: the table under TITLE in stdout starts with the rows in NOTES, apart from
# what the largest random offset adds.
expect_chain() {
	local added
	sed -n "/^$1/,/^\$/p" stdout | awk 'NR > 2 { sub(/\+.*/, "", $3); print $1, $3 }' >shown
	added=$(($(noted_depth shown) - $(noted_depth "$2")))
	expect_between "$added" 0 "$RANDOM_OFFSET"
	awk -v added="$added" '{ print $1 - added, $2 }' shown | first_lines "$(wc -l <"$2")" |
		diff "$2" - || fail "$(cat stdout)"
}
