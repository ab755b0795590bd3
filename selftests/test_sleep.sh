#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# What counts as a sleep, and what the tables say of it.
# shellcheck source=selftests/lib/sleep.sh
. "$(dirname "$0")/lib/sleep.sh"

MS=1000000

starts_at_first_read() {
	has_no_probes
	fixture sleep_at 1
	expect_empty paths /proc/sleep
	expect_equal "$(cat "$FIXTURE")" 5
	fixture sleep_at 2
	expect_equal "$(paths /proc/sleep)" 2:1
	put off /proc/sleep
	has_no_probes
	expect_equal "$(cat sleep_detail sleep_tasks)" 'version 1'
	has_no_probes
}

any_write_resets() {
	local text
	for text in '' 0 offal "$(seq 100 | xargs)"; do
		fixture sleep_at 1
		put "$text" /proc/sleep
		fixture sleep_at 2
		expect_equal "$(paths /proc/sleep)" 2:1
	done
	printf ' off\r\n' >/proc/sleep
	has_no_probes
}

format_and_order() {
	put 0 /proc/sleep
	fixture sleep_for 200000
	fixture sleep_for 100000
	sleep 0.05
	cat /proc/sleep >/tmp/text
	entries /tmp/text >/tmp/entries
	cut -d ' ' -f 2 /tmp/entries | sort -cnr
	expect_no_match 'rust_stack_tracer\]|traceiter|__schedule' /tmp/text
	expect_match '^[0-9 ]+ (schedule )?(do_nanosleep )?hrtimer_nanosleep ' /tmp/entries
	# shellcheck disable=SC2046 # Three numbers and some names.
	set -- $(grep ' sleep_for ' /tmp/entries)
	expect_equal "$1" 2
	expect_between "$3" 190000 $(($2 - 90000))
}

thousand_sleeps() {
	watch_self
	put 0 /proc/sleep
	put "follow $self" sleep_detail
	fixture sleep_often 1000
	expect_equal "$(paths sleep_tasks) $(paths /proc/sleep)" '0:1000 0:1000'
	table "kind=process pid=$self" >/tmp/table
	expect_equal "$(field count ' path_' /tmp/table)" 1000
}

# These paths have the same first frame, and the same sum and exclusive or of their addresses.
alike_chains() {
	local path
	watch_self
	for path in 2 4 4 8 8 8; do fixture sleep_at "$path"; done
	expect_equal "$(paths sleep_tasks)" '2:1 4:2 8:3'
}

# The shell runs only its own commands here, so that it sleeps nowhere else.
evicts_least_recent() {
	local path=0
	watch_self
	watch_self
	while [ "$path" -lt 32 ]; do
		fixture sleep_at "$path"
		path=$((path + 1))
	done
	fixture sleep_at 0
	fixture sleep_at 32
	while IFS= read -r line; do echo "$line"; done <sleep_detail >/tmp/detail
	grep -E '^(entry|	)' /tmp/detail | sed 's/^entry.* count=\([0-9]*\).*/\n\1 0 0/' >/tmp/text
	expect_equal "$(paths /tmp/text)" "0:2 $(seq 2 32 | sed 's/$/:1/' | xargs)"
	table "kind=thread tid=$self" /tmp/detail >/tmp/table
	expect_match '^evicted entries=1 count=1 ' /tmp/table
	adds_up /tmp/table
}

# An entry that is evicted during the read leaves a gap.
shows_512() { table kind=global >/tmp/table && [ "$(grep -c '^entry' /tmp/table)" = 512 ]; }

global_holds_512() {
	put 0 /proc/sleep
	fixture sleep_at_each 700
	eventually shows_512
	expect_between "$(field entries ^evicted /tmp/table)" 188 "$(counter entries_evicted)"
	paths /proc/sleep >/tmp/paths
	expect_match " $(seq 300 699 | sed 's/$/:1/' | xargs)\$" /tmp/paths
	expect_no_match '(^| )([0-9]{1,2}|1[0-7][0-9]):' /tmp/paths
}

twenty_frames() {
	watch_self
	fixture deep
	expect_equal "$(entries sleep_tasks | awk '/ path_/ { print NF - 3, $NF }')" '20 path_zero'
	expect_between "$(counter entries_truncated)" 1 9
}

spin() { while :; do :; done; }

switches() { awk '/^nonvoluntary_ctxt/ { print $2 }' "/proc/$1/status"; }

has_switched() { [ "$(switches "$1")" -gt "$2" ]; }

spinners() {
	local pid
	spawn spin
	spawn spin
	for pid in $spawned; do taskset -cp 0 "$pid" >/dev/null; done
	for pid in $spawned; do eventually has_switched "$pid" $(($(switches "$pid") + 2)); done
	for pid in $spawned; do put "$pid" sleep_tasks; done
	for pid in $spawned; do
		eventually has_switched "$pid" $(($(switches "$pid") + 20))
		table "kind=thread tid=$pid" >/tmp/table
		expect_match '^thread .* running_ns=[1-9][0-9]* runnable_ns=[1-9][0-9]* slept_ns=0 sleeping_ns=0 sleeps=0 ' /tmp/table
		expect_no_match '^(entry|sleeping)' /tmp/table
	done
}

signal_pending() {
	spawn spin
	watch_self
	taskset -cp 0 $! >/dev/null
	taskset -cp 0 "$self" >/dev/null
	fixture pending 20
	fixture sleep_at 1
	expect_empty count_at pending sleep_tasks
	expect_equal "$(paths sleep_tasks)" 1:1
}

# With one CPU, nothing else may wake a worker for minutes.
has_idle_worker() {
	put 'branch 0' /sys/kernel/debug/fixture_branch
	table kind=global | grep '^entry state=I .* worker_thread ' >/dev/null
}

states() {
	load_fixture fixture_branch
	put 0 /proc/sleep
	sleeper vfork
	fixture killable
	fixture freezable
	eventually has_idle_worker
	table kind=global >/tmp/table
	expect_match '^entry state=S .* hrtimer_nanosleep ' /tmp/table
	# With PREEMPT_RT, it may also wait for a spinlock on its way out.
	grep -v rt_spin_lock /tmp/table >/tmp/unlocked
	expect_no_match '^entry state=[DI] .* hrtimer_nanosleep ' /tmp/unlocked
	expect_equal "$(field state '^entry.* kernel_clone ' /tmp/table)" D
	expect_equal "$(field state ' (killable|freezable) ' /tmp/table)" 'D D'
	expect_match '^sleeping .* state=I .* worker_thread ' /tmp/table
}

agrees_with_rusage() {
	sleeper rusage 150 >/tmp/detail
	table kind=thread /tmp/detail >/tmp/table
	note "$(head -n 1 /tmp/detail), counted $(sum count '^(entry|evicted)' /tmp/table)"
	expect_between "$(field least ^rusage /tmp/detail)" 100 9999
	expect_between "$(sum count '^(entry|evicted)' /tmp/table)" \
		"$(field least ^rusage /tmp/detail)" "$(field most ^rusage /tmp/detail)"
	adds_up /tmp/table
}

histogram_and_interrupts() {
	local from
	watch_self
	fixture sleep_for 300000
	fixture ticks
	table "kind=thread tid=$self" >/tmp/table
	from=$(sed -n 's/.* histogram \([0-9]*\)=1 waker kind=hardirq .* sleep_for .*/\1/p' /tmp/table)
	expect_between $(($(field total_ns ' sleep_for ' /tmp/table) / 1000)) "$from" $((2 * from - 1))
	expect_match '^entry state=D .* waker kind=softirq .* ticks ' /tmp/table
}

# The waker keeps their common CPU for 300 ms.
wait_for_cpu() {
	find_self
	taskset -cp 0 "$self" >/dev/null
	printf 'the\\waker' >/proc/self/comm
	put 0 /proc/sleep
	spawn_hung
	sleep 0.2
	fixture release 300
	wait $!
	table kind=global | grep '^entry.* hang ' >/tmp/table
	expect_match " partial=0 .* waker kind=task tid=$self comm=the.x5cwaker " /tmp/table
	expect_between "$(field runqueue_ns . /tmp/table)" $((300 * MS)) $((60000 * MS))
	expect_between "$(field blocked_ns . /tmp/table)" $((200 * MS)) $((60000 * MS))
	expect_equal $(($(field blocked_ns . /tmp/table) + $(field runqueue_ns . /tmp/table))) \
		"$(field total_ns . /tmp/table)"
}

hung_tasks_show() {
	local early late
	spawn_hung
	early=$!
	put 0 /proc/sleep
	spawn_hung
	late=$!
	sleep 0.3
	put 0 /proc/sleep
	table kind=global >/tmp/table
	fixture release
	fixture release
	wait
	expect_equal "$(field tid '^sleeping.* hang ' /tmp/table)" "$early $late"
	expect_match "^sleeping tid=$early pid=$early state=D .* exact=0 woken=0 " /tmp/table
	expect_match "^sleeping tid=$late pid=$late state=D .* exact=1 woken=0 " /tmp/table
	expect_between "$(field counted_ns "^sleeping tid=$late " /tmp/table)" 1 \
		$(($(field age_ns "^sleeping tid=$late " /tmp/table) - 300 * MS))
	table kind=global >/tmp/table
	expect_match '^entry state=D count=2 .* partial=2 .* hang ' /tmp/table
	expect_between "$(field max_ns '^entry.* hang ' /tmp/table)" 1 "$(field elapsed_ns ^table /tmp/table)"
}

# The frames from hang() outwards. The kernel's own file leaves out the scheduler's.
outer_frames() { sed -n '/ hang+/,/^[^[	]/p' "$1" | grep -oE '[^ ]+\+0x[^ ]+' | xargs; }

hang_and_compare() {
	local stack
	put 0 /proc/sleep
	# The first round fills the unwinder's cache, and the later ones use it.
	for _ in 1 2 3; do
		spawn_hung
		stack=$(outer_frames "/proc/$!/stack")
		cat sleep_detail >/tmp/detail
		fixture release
		wait $!
		sed -n "/^sleeping tid=$! /,\$p" /tmp/detail >/tmp/text
		expect_equal "$(outer_frames /tmp/text)" "$stack"
	done
	sed 's/^$/-/' /proc/sleep >/tmp/text
	expect_equal "$(outer_frames /tmp/text)" "$stack"
	expect_equal "$(count_at 'hang .* vfs_write' /proc/sleep)" 3
}

under_kretprobes() {
	printf 'r vfs_write\nr hang\n' >"$TRACEFS/kprobe_events"
	put 1 "$TRACEFS/events/kprobes/enable"
	hang_and_compare
}

under_function_graph() {
	put 'vfs_write hang' "$TRACEFS/set_ftrace_filter"
	put function_graph "$TRACEFS/current_tracer"
	hang_and_compare
}

frames_of_one_hang() {
	put 0 /proc/sleep
	spawn_hung
	fixture release
	wait $!
	sed 's/^$/-/' /proc/sleep >/tmp/text
	outer_frames /tmp/text
}

# On x86 the kretprobe replaces function_graph's return address, and only one of them can be undone.
under_both() {
	local whole got
	put 'vfs_write hang' "$TRACEFS/set_ftrace_filter"
	whole=$(frames_of_one_hang)
	put 'r hang' "$TRACEFS/kprobe_events"
	put 1 "$TRACEFS/events/kprobes/enable"
	put function_graph "$TRACEFS/current_tracer"
	got=$(frames_of_one_hang)
	case $got in
	"$whole") ;;
	"${whole%% *}") expect_between "$(counter backtraces_incomplete)" 1 100 ;;
	*) fail "got '$got', wanted '$whole' or its first frame" ;;
	esac
}

keep_resetting() {
	while :; do
		put 0 /proc/sleep
		watch_self
		fixture sleep_at_each 40
	done
}

reset_during_reads() {
	local seed
	spawn keep_resetting
	eventually grep -q path_ sleep_tasks
	for seed in 1 2 3; do
		read_in_pieces "$seed" 1 /proc/sleep sleep_tasks >/tmp/text
		entries /tmp/text >/dev/null
		table kind=thread >/tmp/table
		adds_up /tmp/table
	done
	kill $!
	wait $! || true
}

one_snapshot() {
	put 0 /proc/sleep
	fixture sleep_at_each 30
	# shellcheck disable=SC2094 # The file is reset while it is being read.
	{
		dd bs=7 count=1 2>/dev/null
		put off /proc/sleep
		cat
	} </proc/sleep >/tmp/text
	expect_equal "$(paths /tmp/text)" "$(seq 0 29 | sed 's/$/:1/' | xargs)"
}

check "/proc/sleep starts at a read, and off detaches the probes" starts_at_first_read
check "any other write resets it" any_write_resets
check "entries have the format and the order, and none of our frames" format_and_order
check "1,000 sleeps at one backtrace count 1,000" thousand_sleeps
check "chains of the same frames in another order stay apart" alike_chains
check "the 33rd chain evicts the least recently used" evicts_least_recent
check "/proc/sleep keeps the latest 512" global_holds_512
check "a long chain keeps its innermost 20 frames" twenty_frames
check "two spinners on one CPU show no sleeps" spinners
check "nor does a task with a signal pending" signal_pending
check "nanosleep, a vfork parent and an idle worker show S, D and I" states
check "the count is getrusage's" agrees_with_rusage
check "the histogram, and interrupts as wakers" histogram_and_interrupts
check "the wait for a CPU is apart, and the waker named" wait_for_cpu
check "hung tasks show, even from before the start" hung_tasks_show
check "frames are those of /proc/PID/stack" hang_and_compare
check "also under kretprobes" under_kretprobes
check "also under function_graph" under_function_graph
check "under both, a backtrace stops rather than go wrong" under_both
check "resets during reads leave the text whole" reset_during_reads
check "a reader keeps its snapshot when the table goes" one_snapshot
finish
