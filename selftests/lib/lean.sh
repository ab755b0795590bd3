# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
# For the tests of lean mode and of kstack watch.

# shellcheck source=selftests/lib/recording.sh
. "$(dirname "$0")/lib/recording.sh"

# The checks make so many calls that samples miss the fixture's, and kmemleak stalls RCU at each choice of
# hooks. boots/lean_checked.sh is for that kernel.
require !DEBUG_KMEMLEAK

LEAN=/sys/kernel/debug/fixture_lean
load_fixture fixture_lean

is_patched() { grep -qx "$1" "$LEAN"; }

# Whether a tracer is on, and has taken its hook off the hottest function.
is_lean() { cat "$LEAN" >patched && grep -qx cold_frame patched && ! grep -qx lean_leaf patched; }

# Keeps the fixture's functions hot until stop_spinning, or the end of the test.
start_spinning() {
	: >spinning
	(while [ -e spinning ]; do put 'spin 200' "$LEAN"; done) &
	spinner=$!
	defer "rm -f '$PWD/spinning'"
}

stop_spinning() { rm spinning && wait "$spinner"; }
