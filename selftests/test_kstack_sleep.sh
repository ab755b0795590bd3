#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# kstack sleep.
# shellcheck source=selftests/lib/kstack_sleep.sh
. "$(dirname "$0")/lib/kstack_sleep.sh"

HOLD=/sys/kernel/debug/fixture_hold
load_fixture fixture_hold

nothing_is_collected() { expect_equal "$(cat "$TRACER/sleep_detail")" 'version 1'; }

# The fixture's own clock reads just before and after the sleep.
timed() {
	local inside _
	exits 0 kstack sleep --format json -- sh -c "sh -c 'echo sleep 400 >$HOLD' & wait"
	read -r inside _ <"$HOLD"
	expect_between $(($(before total_ns hold_asleep stdout) / 1000)) 390000 $((inside + 1))
	expect_equal "$(before state hold_asleep stdout)" D
	nothing_is_collected
}

accounted() {
	local elapsed own
	exits 0 kstack sleep -o sleeps.json -- sh -c 'sleep 1; sleep 0.5 | cat; true'
	expect_match '^ *[0-9.]+ m?s .* cat +sleep \([0-9]+\) +[a-z_]*pipe_read' stdout
	expect_match 'all 4 threads' stdout
	expect_equal "$(sum total_ns sleeps.json)" "$(sum slept_ns sleeps.json)"
	expect_equal "$(sum elapsed_ns sleeps.json)" \
		$(($(sum 'runn[a-z]*_ns' sleeps.json) + $(sum 'sle[a-z]*_ns' sleeps.json)))
	elapsed=$(first elapsed_us sleeps.json)
	own=$(($(first elapsed_ns sleeps.json) / 1000))
	note "the command took $elapsed us, and its first thread accounts for $own"
	expect_between "$own" 1500000 "$elapsed"
	expect_between "$own" $((elapsed * 3 / 4)) "$elapsed"
}

is_stuck() { grep -q '^State:.D' "/proc/$stuck/status"; }

stuck() {
	echo forever >"$HOLD" &
	stuck=$!
	defer "kill -KILL $stuck"
	eventually is_stuck
	for scope in "--pid=$stuck" --all; do
		exits 0 kstack sleep "$scope" --state D --duration 200ms
		expect_match "^ *at least .* D +.*\\($stuck\\)" stdout
		expect_match ' hold_forever\+0x[0-9a-f]+ \[fixture_hold\]' stdout
		expect_no_match ' S ' stdout
		nothing_is_collected
	done
}

threads() {
	exits 0 kstack sleep --format json -- kstack frames "$FIXTURES/fixture_hold.ko" --min 99999
	sed -n '/^    "threads"/,$p' stdout >threads
	expect_equal "$(values pid threads | sort -u | wc -l)" 1
	expect_between "$(values tid threads | sort -u | wc -l)" 2 99
}

until_exit() {
	mkfifo fifo
	sh -c "read -r _ <fifo; echo sleep 100 >$HOLD" &
	local pid=$!
	kstack sleep -p "$pid" --format folded >stdout 2>stderr &
	eventually asks_for_ctrl_c
	echo >fifo
	wait $!
	expect_match '^sh;.*;hold_asleep \[fixture_hold\];msleep;.* [0-9]{5,}$' stdout
}

with_stacks() {
	exits 0 kstack record --sleeps -- sh -c "echo sleep 100 >$HOLD"
	exits 0 kstack report kstack.json --sleeps --format svg
	expect_match '<title>hold_asleep \[fixture_hold\] \([0-9,]+ us' stdout
	nothing_is_collected
}

endings() {
	interrupted TERM 0 asks_for_ctrl_c kstack sleep
	exits 3 kstack sleep -- false
	expect_error 'no process 99999' kstack sleep -p 99999
	expect_error 'followed already' kstack sleep -- kstack sleep -- true
	expect_error 'cannot run' kstack sleep -- /proc/version
	nothing_is_collected
}

# shellcheck disable=SC2016 # For the command's shell.
killed() {
	for scope in --stacks --all; do
		kstack sleep "$scope" -- sh -c 'echo $$ >pid; exec sleep 600' 2>stderr &
		eventually has_started
		has_config RUST_STACK_TRACER || expect_error unavailable rmmod rust_stack_tracer
		expect_error 'No such process' put "unfollow $(cat pid)" "$TRACER/sleep_detail"
		kill -KILL $!
		wait $! || true
		nothing_is_collected
		kill "$(cat pid)"
		rm pid
	done
	exits 0 kstack sleep --all -- true
}

beside_proc_sleep() {
	put 0 /proc/sleep
	put 'sleep 10' "$HOLD"
	exits 0 kstack sleep --all --stacks -- true
	expect_no_match hold_asleep stdout
	expect_match hold_asleep /proc/sleep
	exits 0 kstack sleep --all --stacks --top 0 -- sh -c "echo sleep 10 >$HOLD; echo off >/proc/sleep"
	expect_match hold_asleep stdout
}

saved_first() {
	! kstack sleep -o saved.json -- sleep 0.1 >/dev/full 2>stderr || fail "the table was written"
	expect_match nanosleep saved.json
	expect_equal "$(stat -c %a saved.json)" 600
}

check "a grandchild's sleep lasts as long as the fixture measured" timed
check "the totals account for the command's time, and name the waker" accounted
check "a task that is stuck already shows with its stack" stuck
check "threads are followed" threads
check "a process is followed until it exits" until_exit
check "a recording can hold sleeps too" with_stacks
check "signals and failures leave nothing collecting" endings
check "nor does SIGKILL, and until then the table holds the module" killed
check "the system's table and /proc/sleep leave each other alone" beside_proc_sleep
check "the run is saved even if it cannot be printed" saved_first
finish
