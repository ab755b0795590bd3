#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Whose table is whose: threads, processes, namespaces, and the limits.
# shellcheck source=selftests/lib/sleep.sh
. "$(dirname "$0")/lib/sleep.sh"

watched() { awk '$1 == "thread" { print $2 }' sleep_tasks | xargs; }

proc_file() {
	find_self
	fixture sleep_at 1
	expect_empty paths "/proc/$self/sleep"
	fixture sleep_at 2
	expect_equal "$(paths "/proc/$self/sleep") $(paths "/proc/$self/task/$self/sleep")" '2:1 2:1'
	put reset "/proc/$self/task/$self/sleep"
	fixture sleep_at 3
	expect_equal "$(paths "/proc/$self/sleep") $(paths sleep_tasks)" '3:1 3:1'
	put off "/proc/$self/sleep"
	has_no_probes
}

threads_are_apart() {
	local task
	spawn sleeper staying 1
	eventually is_in_state $! T
	for task in "/proc/$!/task/"*; do [ "${task##*/}" = $! ] || cat "$task/sleep"; done
	expect_equal "$(watched | wc -w)" 1
	[ "$(watched)" != $! ] || fail "the main thread is watched"
}

commands() {
	spawn sleep 999
	watch_self
	put $! sleep_tasks
	expect_equal "$(watched)" "$self $!"
	fixture sleep_at 1
	printf ' %s \r\n' "$self" >sleep_tasks
	fixture sleep_at 2
	put "$! off" sleep_tasks
	expect_equal "$(watched) $(paths sleep_tasks)" "$self 2:1"
	put off sleep_tasks
	has_no_probes
}

bad_commands() {
	local text
	watch_self
	fixture sleep_at 1
	for text in '' x -1 "$self on" "$self off 1" 99999999999 "follow $self"; do
		expect_error Invalid put "$text" sleep_tasks
	done
	for text in '' off "$self" follow 'follow x' "follow $self 1"; do
		expect_error Invalid put "$text" sleep_detail
	done
	for text in 0 4194304 '4194304 off'; do expect_error 'No such process' put "$text" sleep_tasks; done
	for text in 'follow 4194304' "unfollow $self"; do
		expect_error 'No such process' put "$text" sleep_detail
	done
	expect_equal "$(watched) $(paths sleep_tasks)" "$self 1:1"
}

child_is_unwatched() {
	watch_self
	(fixture sleep_at 1)
	fixture sleep_at 2
	expect_equal "$(watched) $(paths sleep_tasks)" "$self 2:1"
}

table_goes_with_task() {
	local child
	# The parent becomes a program that never waits.
	# shellcheck disable=SC2016 # For the inner shells.
	spawn sh -c 'sh -c "echo \$\$ >sleep_tasks; echo sleep_at 1 >$0; echo \$\$ >/tmp/child" & exec sleep 999' "$FIXTURE"
	eventually test -s /tmp/child
	child=$(cat /tmp/child && rm /tmp/child)
	eventually is_in_state "$child" Z
	expect_equal "$(watched) $(paths sleep_tasks)" "$child 1:1"
	kill $!
	eventually has_no_probes
	expect_empty watched
}

pid_namespace() {
	spawn sleep 999
	put $! sleep_tasks
	# shellcheck disable=SC2016 # For the inner shell.
	unshare -pfm sh -ec 'mount -t proc proc /proc
		echo 1 >sleep_tasks
		echo follow 1 >sleep_detail
		echo sleep_at 1 >"$0"
		sleep 0.01
		cat sleep_tasks >/tmp/tasks
		cat sleep_detail >/tmp/detail
		[ ! -e /proc/1/sleep ] || cat /proc/1/sleep >/tmp/proc
		echo unfollow 1 >sleep_detail' "$FIXTURE"
	expect_equal "$(grep ^thread /tmp/tasks | xargs) $(paths /tmp/tasks)" 'thread 0 sleep thread 1 sh 1:1'
	has_config !PROC_PID_SLEEP || expect_equal "$(paths /tmp/proc)" 1:1
	table 'kind=process pid=1' /tmp/detail >/tmp/table
	expect_match '^thread tid=3 pid=3 exited=1 .* comm=sleep ' /tmp/table
	expect_equal "$(watched)" $!
}

# A namespace gets the lowest free number, once the last one with that has been freed.
reads_in_namespace() {
	# shellcheck disable=SC2016 # For the inner shell.
	unshare -pf sh -c '[ "$(readlink /proc/self/ns/pid)" = "$0" ] && cat sleep_detail >/tmp/detail' "$1"
}

reused_namespace() {
	local number
	spawn_stopped sh -c 'unshare -pf sh -c "sleep 0.01; readlink /proc/self/ns/pid" >/tmp/number'
	put "follow $!" sleep_detail
	run_to_end $!
	number=$(cat /tmp/number)
	eventually reads_in_namespace "$number"
	expect_match '^thread tid=0 pid=0 exited=1 .* comm=sleep$' /tmp/detail
	expect_no_match ' [tp]id=[1-9]' /tmp/detail
}

# spawn_with_id MIN MAX: starts processes until one gets such an id. The kernel's ids wrap to 300.
spawn_with_id() {
	until
		sh -c "echo sleep_at 2 >$FIXTURE; exec sleep 999" &
		[ $! -ge "$1" ] && [ $! -le "$2" ]
	do
		kill $!
		wait $! || true
	done 2>/dev/null
	kill_at_end $!
}

reused_pid() {
	local pid
	loop fork 300 >/dev/null
	put_for_test 320 /proc/sys/kernel/pid_max
	spawn_with_id 300 319
	pid=$!
	put "$pid" sleep_tasks
	put "follow $pid" sleep_detail
	has_config !PROC_PID_SLEEP || exec 3<>"/proc/$pid/sleep"
	kill "$pid"
	wait "$pid" || true

	spawn_with_id "$pid" "$pid"
	eventually grep -q nanosleep "/proc/$pid/stack"
	expect_empty watched
	put "$pid" sleep_tasks
	expect_equal "$(watched)" "$pid"
	expect_empty entries sleep_tasks
	if has_config PROC_PID_SLEEP; then
		expect_error 'No such process' cat <&3
		expect_error 'No such process' sh -c 'echo off >&3'
	fi
	put "follow $pid" sleep_detail
	table kind=process >/tmp/table
	expect_equal "$(field exited ^thread /tmp/table)" 0
}

exec_from_thread() {
	# shellcheck disable=SC2016 # For the inner shell.
	spawn_stopped sleeper exec sh -c 'echo sleep_at 1 >"$0"; exec cat sleep_tasks >/tmp/tasks' "$FIXTURE"
	put $! sleep_tasks
	put "follow $!" sleep_detail
	run_to_end $!
	expect_equal "$(grep ^thread /tmp/tasks) $(paths /tmp/tasks)" "thread $! cat 1:1"
	expect_equal "$(count_at hrtimer_nanosleep /tmp/tasks)" 3
	table "kind=process pid=$!" >/tmp/table
	expect_match "^thread tid=$! pid=$! exited=1 .* comm=cat " /tmp/table
	adds_up /tmp/table
}

follows_descendants() {
	local pid
	# shellcheck disable=SC2016 # For the inner shell.
	spawn_stopped sh -c '(sleep 0.1; echo sleep_at 1 >"$0"); sleeper exiting 2; :' "$FIXTURE"
	pid=$!
	put "follow $pid" sleep_detail
	fixture sleep_at 2
	run_to_end "$pid"
	table "kind=process pid=$pid" >/tmp/table
	expect_equal "$(field comm '^thread.* exited=1' /tmp/table)" 'sh sh sleep sleeper sleeper sleeper'
	expect_equal "$(field pid '^thread.* comm=sleeper' /tmp/table | tr ' ' '\n' | uniq | wc -l)" 1
	expect_equal "$(field count ' path_' /tmp/table)" 1
	expect_equal "$(field comm '^entry.* hrtimer_nanosleep ' /tmp/table)" sleep
	adds_up /tmp/table
	expect_empty cat sleep_tasks
	put "unfollow $pid" sleep_detail
	has_no_probes
}

follows_present_ones() {
	local child
	spawn sleeper staying 3
	child=$!
	eventually is_in_state "$child" T
	find_self
	put "follow $self" sleep_detail
	expect_error busy put "follow $child" sleep_detail
	expect_error 'No such process' put "follow $((child + 2))" sleep_detail
	fixture sleep_at 1
	put "follow $self" sleep_detail
	table "kind=process pid=$self" >/tmp/table
	expect_equal "$(grep -c "^sleeping .* pid=$child state=S .* exact=0 " /tmp/table)" 4
	expect_no_match ' path_' /tmp/table

	put "unfollow $self" sleep_detail
	put "follow $child" sleep_detail
	put "follow $self" sleep_detail
	expect_match "^table kind=process pid=$self .* missed=4\$" sleep_detail
	expect_equal "$(counter threads_missed)" 4
}

many_exits() {
	spawn_stopped sleeper exiting 4100
	put "follow $!" sleep_detail
	run_to_end $!
	table "kind=process pid=$!" >/tmp/table
	expect_equal "$(grep -c ^thread /tmp/table) $(field threads ^others /tmp/table)" '4096 5'
	expect_match "^thread tid=$! " /tmp/table
	expect_equal "$(sum total_ns '^(entry|evicted)' /tmp/table)" "$(sum slept_ns '^(thread|others)' /tmp/table)"
}

process_limit() {
	for _ in $(seq 64); do
		spawn sleep 999
		put "follow $!" sleep_detail
	done
	spawn sleep 999
	expect_error 'No space' put "follow $!" sleep_detail
	expect_equal "$(grep -c ^table sleep_detail)" 64
}

thread_limit() {
	local limit=2048 refused=no
	while [ $((limit * 256)) -lt "$(awk '/^MemTotal/ { print $2 }' /proc/meminfo)" ]; do limit=$((2 * limit)); done
	put 0 /proc/sleep
	spawn sleeper staying "$limit"
	eventually is_in_state $! T
	expect_between "$(counter sleeps_dropped)" 1 9999
	# Any thread that exits meanwhile makes room for one more.
	for _ in $(seq 20); do
		spawn sleep 999
		if fails_with 'No space' put $! sleep_tasks && fails_with 'No space' put "follow $!" sleep_detail; then
			refused=yes
			break
		fi
	done
	expect_equal "$refused" yes
	put off /proc/sleep
	put $! sleep_tasks
}

check_if PROC_PID_SLEEP "/proc/PID/sleep starts, resets and stops" proc_file
check_if PROC_PID_SLEEP "each thread has its own" threads_are_apart
check "sleep_tasks starts, resets and stops" commands
check "a bad command names its fault and changes nothing" bad_commands
check "a child starts unwatched" child_is_unwatched
check "a table lasts until its task is reaped, and the probes with it" table_goes_with_task
check "pid 1 in a namespace is that namespace's" pid_namespace
check "a namespace is not shown the ids of a dead one with its number" reused_namespace
check "a reused pid starts empty, and an old descriptor never shows it" reused_pid
check "a table stays with a thread that calls exec" exec_from_thread
check "a followed process takes in its later threads and children" follows_descendants
check "and its present ones, unless they are followed already" follows_present_ones
# Under KASAN, so many tasks would take many minutes.
check_if '!KASAN' "exited threads past 4,095 are summed" many_exits
check_if '!KASAN' "the 65th followed process is refused" process_limit
check_if '!KASAN' "threads past the limit are refused or counted" thread_limit
finish
