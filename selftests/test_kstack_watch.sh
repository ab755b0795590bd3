#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# kstack watch, against the depths that a fixture notes.
# shellcheck source=selftests/lib/lean.sh
. "$(dirname "$0")/lib/lean.sh"

METRICS=saved/kstack.prom
INTERVAL=500ms
TASK_MAXIMUM='stack_max_bytes{stack="task"}'

# The label of the histogram's bucket for a peak of 11,000 bytes.
BUCKET=$(awk '$1 * 1024 > 11000 { printf "{peak_bytes=\"%d\"}", $1 * 1024; exit }' "$TRACER/stack_histogram")

metric() { awk -v name="kstack_$1" '$1 == name { print $2 }' "$METRICS"; }

metric_is() { [ -e "$METRICS" ] && [ "$(metric "$1")" = "$2" ]; }

start_watch() {
	kstack watch --directory saved --interval "$INTERVAL" "$@" 2>>log &
	watcher=$!
	defer "kill $watcher 2>/dev/null || true"
	eventually metric_is tracing 1
}

stop_watch() {
	kill "$watcher"
	wait "$watcher"
	expect_equal "$(metric tracing)" 0
}

has_maximum() { [ "$(metric "$TASK_MAXIMUM")" -ge "$1" ]; }

# reach DEPTH: goes that deep, and waits for the metric to show it.
reach() {
	put "depth $1" "$CHAINS"
	eventually has_maximum "$(noted_depth)"
	expect_between "$(metric "$TASK_MAXIMUM")" "$(noted_depth)" $(($(noted_depth) + RANDOM_OFFSET + 512))
}

saved_files() { find saved -name 'kstack-*.json' | sort; }

maxima() {
	mkdir saved
	: >saved/kstack-notes.json
	start_spinning
	start_watch --keep 4 --threshold 10900
	eventually is_lean
	stop_spinning
	for depth in 5000 6400 7800 9200; do reach "$depth"; done
	expect_no_match 'stack used' log
	reach 11000
	expect_match "^kstack: The task stack used $(metric "$TASK_MAXIMUM") of .* See saved/kstack-" log
	exits 0 kstack report "$(sed -n 's/.* See //p' log | tail -n 1)"
	expect_equal "$(used task)" "$(metric "$TASK_MAXIMUM")"
	expect_equal "$(metric 'stack_left_bytes{stack="task"}')" $((STACK_SIZE - $(used task)))
	expect_between "$(metric unhooked_functions)" 1 5000
	eventually metric_is "threads$BUCKET" 1
	stop_watch
	expect_equal "$(saved_files | wc -l)" 5
	test -e saved/kstack-notes.json
}

restart() {
	start_watch
	reach 9000
	exits 2 kstack watch --directory saved
	expect_match 'another kstack is using saved' stderr
	kill -KILL "$watcher"
	wait "$watcher" 2>/dev/null || true
	expect_empty patched
	saved_files | grep task >before
	rm "$METRICS"
	echo '{' >saved/kstack-0000000001-task-16000.json
	start_watch
	expect_between "$(metric "$TASK_MAXIMUM")" 9000 $((9512 + RANDOM_OFFSET))
	put 'depth 7000' "$CHAINS"
	stop_watch
	saved_files | grep task | sed 1d | diff before -

	# Another kernel's maximum is none to beat, but is not removed.
	sed -i 's/"release": "/&other-/' saved/*.json
	start_watch --keep 4
	for depth in 4400 5600 6800 7400; do reach "$depth"; done
	stop_watch
	expect_equal "$(saved_files | wc -l)" 4
	exits 0 kstack report saved/*.json
	expect_between "$(used task)" 9000 $((9512 + RANDOM_OFFSET))
}

is_waiting() { metric_is tracing 0; }

steps_aside() {
	INTERVAL=1h
	start_watch
	put 'depth 7000' "$CHAINS"
	kstack record --floor 0 >stdout 2>stderr &
	eventually is_waiting
	has_maximum 7000
	eventually asks_for_ctrl_c
	put 'depth 5500' "$CHAINS"
	kill $!
	wait $!
	expect_between "$(used task)" 5500 6999
	eventually metric_is tracing 1

	put chain_probe "$TRACER/stack_trace_filter"
	put 1 "$TRACER/enabled"
	put clean "$CHAINS"
	expect_equal "$(cat "$TRACER/stack_max_size")" "$(noted_depth)"
	eventually is_waiting
	put 0 "$TRACER/enabled"
	eventually metric_is tracing 1
	put 'depth 9000' "$CHAINS"
	stop_watch
	has_maximum 9000
}

has_exits() { [ "$(metric "exited_threads_total$BUCKET")" = "$1" ]; }

reload() {
	start_watch
	sh -c "echo depth 11000 >$CHAINS"
	eventually has_exits 1
	rmmod rust_stack_tracer
	eventually grep -q 'not tracing: the module is not loaded' log
	is_waiting
	modprobe rust_stack_tracer
	eventually metric_is tracing 1
	sh -c "echo depth 11000 >$CHAINS"
	eventually has_exits 2
	reach 13000
	stop_watch
}

full_disk() {
	mkdir saved
	mount -t tmpfs -o size=1m tmpfs saved
	defer "umount -l '$PWD/saved'"
	METRICS=metrics.prom
	start_watch --metrics "$METRICS"
	cat /dev/zero >saved/filler 2>/dev/null || true
	reach 8000
	reach 10000
	expect_between "$(metric unsaved_recordings)" 1 2
	expect_match 'No space left.*trying again' log
	rm saved/filler
	eventually metric_is unsaved_recordings 0
	stop_watch
	exits 0 kstack report saved/deepest-task
	expect_equal "$(used task)" "$(metric "$TASK_MAXIMUM")"
	expect_empty find saved -name '.*'
}

check "each maximum is saved and shown, the deep ones are logged, and the oldest files go" maxima
check "the maxima outlast a restart, and a damaged file does not stop it" restart
check "it steps aside for a recording and for the switch, loses nothing, and resumes" steps_aside
check_if '!RUST_STACK_TRACER' "it outlasts a reload of the module, and no counter falls" reload
check "a maximum waits for room on a full disk" full_disk
finish
