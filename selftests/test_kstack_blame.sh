#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Who kstack sleep says holds a thread up: owners of locks, wakers, and users of its CPU.
# shellcheck source=selftests/lib/kstack_sleep.sh
. "$(dirname "$0")/lib/kstack_sleep.sh"

BLAME=/sys/kernel/debug/fixture_blame
load_fixture fixture_blame

# The steps of the fixture's command `take`.
GATE=0 FIRST=1 SECOND=2 THIRD=3 UNNAMED=4 WRITE=5 READ=6 RT=7 SPIN=8 STAY=9

# lock KIND NAME: how kstack names a lock. With PREEMPT_RT, tasks sleep on the rt-mutex inside.
lock() {
	local kind="$1" name="$2(\\+0x[0-9a-f]+)? \\[fixture_blame\\]"
	has_config !PREEMPT_RT || kind="(rt_mutex|$1)"
	has_config KALLSYMS_ALL || name='0x[0-9a-f]+'
	echo "$kind $name"
}

is_at() { grep -qE " $2\\+" "/proc/$1/stack" && grep -q '^State:.D' "/proc/$1/status"; }

# take NAME STEPS [FUNCTION]: starts a task, and waits until it sleeps below that function.
take() {
	spawn_as "$1" put "take $2" "$BLAME"
	eventually is_at $! "${3:-take_lock}"
}

# lines_in_order REGEX...: stdout has such lines, one after another.
lines_in_order() {
	local wanted
	cp stdout rest
	for wanted in "$@"; do
		expect_match "$wanted" rest
		tail -n "+$(($(grep -nE -- "$wanted" rest | first_lines 1 | cut -d : -f 1) + 1))" rest >next
		mv next rest
	done
}

# Only the last task is followed, so the others are found through their locks.
chain() {
	local root middle last
	mkfifo go
	spawn_as last sh -c "read -r _ <go; echo take $SECOND >$BLAME"
	last=$!
	start_watching -p "$last" -o chain.json
	take root "$THIRD$STAY" stay_with_locks
	root=$!
	take middle "$SECOND$THIRD"
	middle=$!
	echo >go
	eventually is_at "$last" take_lock
	stop_watching
	lines_in_order '^Waits for locks' "^root \\($root\\) holds up 2 threads. It sleeps in state D" \
		'^ +stay_with_locks\+0x' \
		"^  middle \\($middle\\) waits for $(lock mutex third_mutex), held by root \\($root\\)" \
		"^    sh \\($last\\) waits [0-9.]+ m?s for $(lock mutex second_mutex), held by middle \\($middle\\)" \
		' in .*take_lock' '^Threads'
	expect_no_match 'Deadlock|not known' stdout
	exits 0 kstack report chain.json --format html
	expect_match "root \\($root\\) holds up 2 threads" stdout
}

each_kind() {
	local owner
	start_watching --state D
	take owner "$UNNAMED$WRITE$RT$STAY" stay_with_locks
	owner="held by owner \\($!\\)"
	take one "$UNNAMED"
	take reader "$READ"
	take writer "$WRITE"
	take urgent "$RT"
	stop_watching
	expect_match "^  one .* for (rt_)?mutex 0x[0-9a-f]{16}, $owner" stdout
	expect_match "^  reader .* for $(lock rwsem the_rwsem), $owner" stdout
	expect_match "^  writer .* for $(lock rwsem the_rwsem), $owner" stdout
	expect_match "^  urgent .* for $(lock rt_mutex the_rt_mutex), $owner" stdout
}

readers() {
	start_watching --comm writer
	take reader "$READ$STAY" stay_with_locks
	take writer "$WRITE"
	stop_watching
	expect_match "^$(lock rwsem the_rwsem) holds up 1 thread. It is held by readers" stdout
	expect_no_match 'reader \(' stdout
}

has_spun() { [ "$(cut -d ' ' -f 15 "/proc/$1/stat")" -gt 20 ]; }

# A waiter for a mutex would spin for as long as the owner runs.
running_owner() {
	local owner
	start_watching --comm reader
	spawn_as busy put "take $WRITE$SPIN" "$BLAME"
	owner=$!
	eventually has_spun "$owner"
	take reader "$READ"
	stop_watching
	expect_match "^busy \\($owner\\) holds up 1 thread. It is (running|waiting for a CPU)" stdout
}

has_passed_gate() { ! grep -q wait_for_completion "/proc/$1/stack" && is_at "$1" take_lock; }

deadlock() {
	local left right
	start_watching --state D
	take left "$FIRST$GATE$SECOND"
	left=$!
	take right "$SECOND$GATE$FIRST"
	right=$!
	put 'open_gate 2' "$BLAME"
	eventually has_passed_gate "$left"
	eventually has_passed_gate "$right"
	take victim "$FIRST"
	stop_watching
	left="left \\($left\\)" right="right \\($right\\)"
	expect_match "^Deadlock: ($left -> $right -> $left|$right -> $left -> $right)\\.\$" stdout
	expect_match "^  $left .* for $(lock mutex second_mutex), held by $right" stdout
	expect_match "^  victim .* for $(lock mutex first_mutex), held by $left" stdout
}

older_waits() {
	local owner
	take owner "$FIRST$RT$STAY" stay_with_locks
	owner="held by owner \\($!\\)"
	take plain "$FIRST"
	take urgent "$RT"
	exits 0 kstack sleep --state D --duration 100ms
	expect_match "^  urgent .* at least .* for $(lock rt_mutex the_rt_mutex), $owner" stdout
	if has_config DETECT_HUNG_TASK_BLOCKER || has_config PREEMPT_RT ||
		[ "$(uname -r | awk -F . '{ print $1 * 100 + $2 }')" -ge 617 ]; then
		expect_match "^  plain .* for $(lock mutex first_mutex), $owner" stdout
	else
		expect_match '^  plain .* for a lock that is not known$' stdout
	fi
}

hidden_addresses() {
	put_for_test 2 /proc/sys/kernel/kptr_restrict
	start_watching --state D -o locks.json
	take owner "$UNNAMED$STAY" stay_with_locks
	take one "$UNNAMED"
	stop_watching
	expect_match '^  one .* for an unnamed (rt_)?mutex, held by owner' stdout
	expect_no_match 0xffff locks.json
}

# Two sleeps of at least 200 ms that `slow` ends, and a last one of at least 10 ms that `quick` ends.
wake_three_times() {
	local sleeper
	start_watching --comm sleeper -o wakers.json "$@"
	spawn_as sleeper put 'wait 3' "$BLAME"
	sleeper=$!
	spawn_as slow eval "put 'wake_slowly 200' $BLAME; put 'wake_slowly 200' $BLAME"
	slow=$!
	wait "$slow"
	spawn_as quick put 'wake_quickly 10' "$BLAME"
	quick=$!
	wait "$quick" "$sleeper"
	stop_watching
	read -r by_slow by_quick <"$BLAME"
}

# share_of COMM: the time of the first share of that waker.
share_of() { sed -n "/\"wakers\"/,\$p" wakers.json | sed -n "/\"comm\": \"$1\"/,\$p" >part && first time_ns part; }

wakers() {
	wake_three_times
	lines_in_order " 3 .* sleeper +slow \\($slow\\) [0-9.]+ m?s .*wait_for_wakers" "^ +quick \\($quick\\) [0-9.]+ m?s"
	expect_between "$(share_of slow)" 400000000 "$by_slow"
	expect_between "$(share_of quick)" 10000000 "$by_quick"
}

wakers_stacks() {
	wake_three_times --wakers
	expect_match "slow \\($slow\\) .* waker: (complete_with_flags < )?complete < wake_slowly" stdout
	exits 0 kstack report wakers.json --format folded
	grep 'wait_for_wakers.*;\[woken by\];try_to_wake_up' stdout >woken
	expect_between "$(awk '/;wake_slowly .*;vfs_write;.*;slow [0-9]+$/ { print $NF }' woken)" 400000 $((by_slow / 1000))
	expect_between "$(awk '/;wake_quickly .*;vfs_write;.*;quick [0-9]+$/ { print $NF }' woken)" 10000 $((by_quick / 1000))
	expect_no_match 'rust_stack_tracer|\[cut\]' woken
}

# The first wake-up goes through the kernel's unwinder, and the later ones through the cache.
interrupt_as_waker() {
	exits 0 kstack sleep --wakers --format folded -- sh -c 'for _ in 1 2 3 4; do sleep 0.05; done'
	grep '^sleep;.*nanosleep' stdout >woken
	expect_match ';\[woken by\];try_to_wake_up.*;hrtimer_wakeup;.*;hardirq [0-9]+$' woken
	expect_no_match 'do_idle|\[cut\]' woken
}

ran_instead() {
	local hogged
	exits 0 kstack sleep -o starved.json -- waiter starve 300
	hogged=$(first_lines 1 <stdout)
	expect_match '^ *[0-9.]+ m?s +waiter \([0-9]+\) +(.*, )?hog \([0-9]+\) [0-9.]+ m?s' stdout
	sed -n '/"ran_instead"/,$p' starved.json | sed -n '/"comm": "hog"/,$p' >part
	# Other tasks may get a twentieth of the CPU.
	expect_between "$(first time_ns part)" $((hogged / 2)) "$(first cpu_waits_ns starved.json)"
}

has_run_for_a_while() { [ "$(cut -d ' ' -f 14 "/proc/$1/stat")" -gt 5 ]; }

# The victim still waits when the table is read, and the other CPU is idle.
still_starved() {
	local victim
	spawn_as victim eval 'while :; do :; done'
	victim=$!
	taskset -cp 1 "$victim" >/dev/null
	spawn_as rival eval 'while :; do :; done'
	taskset -cp 1 $! >/dev/null
	renice -n 19 -p "$victim"
	eventually has_run_for_a_while $!
	exits 0 taskset -c 0 kstack sleep -p "$victim" --duration 500ms
	expect_match "^ *[0-9.]+ m?s +victim \\($victim\\) +rival \\($!\\) " stdout
}

check "a chain of mutexes leads to its root, whose stack comes first" chain
check "mutexes, rw-semaphores and rt-mutexes name their owners" each_kind
check "readers are not named" readers
check "an owner that runs is named too" running_owner
check "a cycle is a deadlock" deadlock
check "an older wait has its lock if the kernel keeps that, and otherwise says so" older_waits
check "a lock's address obeys kptr_restrict" hidden_addresses
check "an entry's time is split among its wakers as the fixture measured" wakers
check "--wakers draws each waker's stack on its sleeper's" wakers_stacks
# PREEMPT_RT runs an ordinary task's timer in a thread.
check_if '!PREEMPT_RT' "an interrupt's stack ends before the code that it stopped" interrupt_as_waker
check "a starved thread names who ran instead" ran_instead
check_if SMP "also while it still waits" still_starved
finish
