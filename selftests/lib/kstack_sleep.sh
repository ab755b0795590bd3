# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
# What the tests of kstack sleep share.

# shellcheck source=selftests/lib/kstack.sh
. "$(dirname "$0")/lib/kstack.sh"

# sum KEY FILE
sum() { values "$@" | awk '{ sum += $1 } END { printf "%.0f\n", sum }'; }

spawned=''

kill_spawned() {
	# shellcheck disable=SC2086 # A list of numbers.
	kill -KILL $spawned 2>/dev/null || true
	wait
}

# spawn_as NAME COMMAND...: runs COMMAND in a process of that name, which is killed when the test ends.
spawn_as() {
	[ -n "$spawned" ] || defer kill_spawned
	(printf %s "$1" >/proc/self/comm && shift && "$@") &
	spawned="$spawned $!"
}

# start_watching OPTION...: starts kstack sleep. `stop_watching` ends it, and fills stdout.
start_watching() {
	: >stderr
	spawn_as kstack exec kstack sleep "$@" >stdout 2>stderr
	watcher=$!
	eventually asks_for_ctrl_c
}

stop_watching() {
	kill -TERM "$watcher"
	wait "$watcher" || fail "$(cat stderr)"
}
