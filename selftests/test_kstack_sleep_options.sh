#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Which sleeps kstack sleep shows, and what it says of those that it cannot.
# shellcheck source=selftests/lib/kstack_sleep.sh
. "$(dirname "$0")/lib/kstack_sleep.sh"

FIXTURE=/sys/kernel/debug/fixture_sleep
HOLD=/sys/kernel/debug/fixture_hold
load_fixture fixture_sleep
load_fixture fixture_hold

is_in_state() { grep -q "^State:.$2" "/proc/$1/status"; }

is_in() { grep -q " $2+" "/proc/$1/stack"; }

spawn_stuck() {
	spawn_as "$1" put forever "$HOLD"
	eventually is_in $! hold_forever
	eventually is_in_state $! D
}

# Starts more threads than the module has room for, if it made that room before.
spawn_crowd() {
	local limit=2048
	while [ $((limit * 256)) -lt "$(awk '/^MemTotal/ { print $2 }' /proc/meminfo)" ]; do limit=$((2 * limit)); done
	crowd_size=$((limit + 100))
	put_for_test $((2 * limit)) /proc/sys/kernel/threads-max
	spawn_as crowd exec sleeper staying "$crowd_size"
	eventually is_in_state $! T
}

count_asleep() { sed -n '/^    "in_progress"/,$p' "$2" | grep -c "\"comm\": \"$1\""; }

past_the_limit() {
	start_watching -o late.json
	spawn_crowd
	spawn_stuck stuck
	stop_watching
	expect_match "^ *[0-9.]+ m?s +D +stuck \\($!\\)" stdout
	expect_match '^[1-9][0-9]* sleeps are missing' stdout
	expect_match '^[1-9][0-9]* threads are listed as still asleep without their ages' stdout
	expect_equal "$(count_asleep sleeper late.json)" $((crowd_size + 1))

	exits 0 kstack sleep --duration 100ms -o early.json
	expect_no_match 'missing|without their ages' stdout
	expect_equal "$(count_asleep sleeper early.json)" $((crowd_size + 1))
}

# A thread cannot be followed with two processes.
stuck_but_not_followed() {
	local parent child
	spawn_as parent sh -c "(echo forever >$HOLD) & echo \$! >pid; wait"
	parent=$!
	eventually has_started
	child=$(cat pid)
	spawned="$spawned $child"
	eventually is_in "$child" hold_forever
	put "follow $child" "$TRACER/sleep_detail"
	exits 0 kstack sleep -p "$parent" --state D --duration 100ms
	expect_match "^ *unknown +D +sh \\($child\\)" stdout
	expect_match ' hold_forever\+0x' stdout
	expect_match '^1 threads could not be followed' stdout
	exits 0 kstack sleep -p "$parent" --duration 100ms --format folded
	expect_match '1 threads could not be followed' stderr
}

long_backtraces() {
	exits 0 kstack sleep --format folded -- sh -c "echo deep >$FIXTURE; echo deep 34 >$FIXTURE"
	expect_match '^sh;(entry_SYSCALL|el0t)[^;]*;.*;vfs_write;.*;(path_zero \[fixture_sleep\];){30}sleep_once' stdout
	expect_match '^sh;\[cut\];(path_zero \[fixture_sleep\];){55,}sleep_once' stdout
	expect_equal "$(grep -c path_zero stdout)" 2
}

# mount_cgroups TYPE OPTIONS
mount_cgroups() {
	mkdir cgroups
	mount -t "$1" -o "$2" none cgroups
	defer "umount $PWD/cgroups"
	mkdir cgroups/outer cgroups/outer/inner
	defer "rmdir $PWD/cgroups/outer/inner $PWD/cgroups/outer"
}

# frozen FILE FREEZE THAW STATUS_FILE STATUS
frozen() {
	spawn_as ice exec sleep 999
	eventually is_in $! '[a-z0-9_]*nanosleep'
	put $! cgroups/outer/cgroup.procs
	defer "put $3 $PWD/cgroups/outer/$1"
	start_watching --comm sleep
	put "$2" "cgroups/outer/$1"
	eventually grep -qx "$5" "cgroups/outer/$4"
	eventually is_in_state "$(cat cgroups/outer/cgroup.procs)" '[SD]'
	stop_watching
	expect_match "^ *(at least )?[0-9.]+ [mu]?s +frozen +sleep \\($(cat cgroups/outer/cgroup.procs)\\)" stdout
	exits 0 kstack sleep --comm sleep --state D --duration 100ms
	expect_match ' frozen +sleep ' stdout
	put "$3" "cgroups/outer/$1"
	exits 0 kstack sleep --comm sleep --state D --duration 100ms
	expect_no_match ' frozen +sleep \(' stdout
}

frozen_by_v2() {
	mount_cgroups cgroup2 rw
	frozen cgroup.freeze 1 0 cgroup.events 'frozen 1'
}

frozen_by_v1() {
	mount_cgroups cgroup freezer
	frozen freezer.state FROZEN THAWED freezer.state FROZEN
}

stopped_is_not_frozen() {
	spawn_as stopped exec sleeper staying 0
	eventually is_in_state $! T
	exits 0 kstack sleep -p $! --duration 100ms
	expect_match " S +sleeper \\($!\\)" stdout
}

leads_with_waits() {
	spawn_as idler exec sleep 999
	exits 0 kstack sleep --all --top 0 -- sh -c "sleep 0.3; echo sleep 20 >$HOLD"
	sed '/^Finished waits for work/q' stdout >leading
	expect_match ' D +sh +.*hold_asleep' leading
	expect_no_match 'nanosleep|smpboot_thread_fn|do_sys_poll' leading
	expect_match ' S +sleep +.*nanosleep' stdout
	expect_match " S +sleep \\($!\\) +.*nanosleep" stdout
}

# The noise has more backtraces than the table has entries.
after_noise() {
	start_watching --format folded "$@"
	spawn_as wanted put 'sleep 300' "$HOLD"
	wait $!
	for name in a b c; do
		spawn_as "noise_$name" put 'sleep_at_each 700' "$FIXTURE"
		wait $!
	done
	stop_watching
}

filters() {
	after_noise
	expect_match '^\[evicted\]' stdout
	expect_no_match hold_asleep stdout
	after_noise --comm wanted
	expect_match '^wanted;.*hold_asleep' stdout
	expect_equal "$(cut -d ';' -f 1 stdout | uniq)" wanted
	after_noise --min 290ms
	expect_match '^wanted;.*hold_asleep' stdout
	expect_no_match '^\[evicted\]' stdout
	# shellcheck disable=SC2016 # For awk.
	expect_empty awk '/path_/ && $NF < 290000' stdout
}

cgroup_filter() {
	local path
	mount_cgroups cgroup2 rw
	for path in cgroups/outer /outer; do
		start_watching --format folded --cgroup "$path"
		spawn_as inside eval "put 0 cgroups/outer/inner/cgroup.procs; put 'sleep 10' $HOLD"
		wait $!
		spawn_as outside put 'sleep 10' "$HOLD"
		wait $!
		stop_watching
		expect_match '^inside;.*hold_asleep' stdout
		expect_equal "$(cut -d ';' -f 1 stdout | uniq)" inside
	done
	expect_error 'no cgroup of version 2' kstack sleep --cgroup /tmp --duration 1
}

left_out_adds_up() {
	exits 0 kstack sleep --min 100ms --comm sleep -o some.json -- sh -c 'sleep 0.2; sleep 0.01; true'
	expect_match 'in sleeps that are left out' stdout
	expect_equal $(($(sum total_ns some.json) + $(sum filtered_ns some.json))) "$(sum slept_ns some.json)"
}

futex_time() { awk -v futex="[futex $1]" 'index($0, futex) { sum += $NF } END { print sum + 0 }' stdout; }

# The program and its file system are gone before the table is read.
user_stacks() {
	mkdir box
	exits 0 kstack sleep --user -o user.json -- unshare -pfm sh -ec "mount -t proc proc /proc
		mount -t tmpfs none box; cp $(command -v waiter) box/boxed; exec box/boxed mutexes 100"
	expect_match 'user: futex pear_mutex in ' stdout
	expect_match '"path": ".*/boxed"' user.json
	exits 0 kstack report user.json --format folded
	expect_between "$(futex_time apple_mutex)" 100000 99000000
	expect_between "$(futex_time pear_mutex)" 200000 99000000
	expect_match '^boxed;.*;nap_outer \[boxed\];nap_middle \[boxed\];syscall \[boxed\];.*nanosleep' stdout
}

older_user_stacks() {
	spawn_as waiter exec waiter mutexes 999000
	eventually is_in $! '[a-z0-9_]*nanosleep'
	for scope in "--pid=$!" --comm=waiter; do
		exits 0 kstack sleep "$scope" --user --duration 100ms
		expect_match 'user: futex apple_mutex in ' stdout
		expect_match 'user: futex pear_mutex in ' stdout
		expect_match 'user: syscall \[waiter\] < nap_middle \[waiter\] < nap_outer ' stdout
	done
	expect_error CAP_SYS_PTRACE without ptrace kstack sleep --user --duration 100ms
}

# Under KASAN, so many tasks would take many minutes.
check_if '!KASAN' "every sleeper is listed, past the limit too, and what is missing is said" past_the_limit
check "a stuck descendant that cannot be followed is found" stuck_but_not_followed
check "a long backtrace is whole, and a longer one is marked" long_backtraces
check_if CGROUPS "a task that cgroup v2 has frozen shows as frozen" frozen_by_v2
check_if CGROUP_FREEZER "so does one that the freezer of v1 has, without a switch" frozen_by_v1
check "a stopped task does not" stopped_is_not_frozen
check "the whole system leads with those who are held up, and names them" leads_with_waits
check "--comm and --min keep noise from evicting a sleep" filters
check_if CGROUPS "--cgroup takes a cgroup and its descendants" cgroup_filter
check "what the options leave out is in the totals" left_out_adds_up
check "--user names futexes and frames, in a container that has gone" user_stacks
check "also of sleeps that began before" older_user_stacks
finish
