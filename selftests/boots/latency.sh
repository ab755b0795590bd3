#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The times and counts of the module's timers. They need a clock that a busy host does not advance.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

# Such a kernel takes longer for an interrupt than these bounds allow.
require '!PROVE_LOCKING'
share_directory

RESOLUTION=250
# The interrupt's way to the timer, and the fixture's way out of its loop.
SLACK=30

# Leaves lines of "KIND HOLDER MICROSECONDS COUNT" in the file rows.
measure() {
	# shellcheck disable=SC2016 # For the guest's shell.
	boot 0 "${GUEST_FILES[@]}" --icount --cpus 1 -- sh -ec 'insmod fixture_hold.ko
		for kind in irqsoff preemptoff; do
			kstack latency $kind --resolution 250us --top 0 --format json -- sh -c "for round in 1 2 3; do
				for hold in irqsoff preemptoff only_irqsoff hrtimer tasklet briefly sleep; do
					echo \$hold 5 >/sys/kernel/debug/fixture_hold
				done
			done"
		done'
	awk -F '[":, ]+' '$2 == "kind" { kind = $3 } $2 == "duration_us" { time = $3 } $2 == "count" { count = $3 }
		previous == "holder" && $2 == "function" { print kind, $3, time, count } { previous = $2 }' stdout >rows
	expect_equal "$(grep -c "\"resolution_us\": $RESOLUTION," stdout)" 2
	# With Debian's disk of modules, the clock of an idle guest follows the host's.
	[[ $KERNEL == debian ]] || expect_equal "$(grep -c '"stalls": 0,' stdout)" 2
}

# lists KIND HOLDER...: each is seen three times for 5 ms, and no other hold of the fixture is.
lists() {
	local kind=$1 holder time count
	shift
	expect_equal "$(awk -v kind="$kind" '$1 == kind && $2 ~ /^hold_/ { print $2 }' rows | sort | xargs)" "$*"
	for holder in "$@"; do
		read -r _ _ time count < <(grep "^$kind $holder " rows)
		note "$holder: $time us"
		expect_between "$time" $((5000 - RESOLUTION - SLACK)) $((5000 + SLACK))
		expect_equal "$count" 3
	done
}

low_resolution() {
	boot 2 --append highres=off -- sh -c 'kstack doctor; kstack latency irqsoff -- true 2>&1'
	expect_match '^latency irqsoff +missing .*high-resolution timers' stdout
	expect_match '^kstack: .*highres=off' stdout
}

# On PREEMPT_RT, a tasklet can be preempted.
tasklet=(hold_tasklet)
has_config !PREEMPT_RT || tasklet=()

check "the timers run on a steady clock" measure
check "irqsoff lists those holds, and not 5 ms of short ones" \
	lists irqsoff hold_hrtimer hold_interrupts hold_only_interrupts
check_if PREEMPTION "so does preemptoff" \
	lists preemptoff hold_hrtimer hold_interrupts hold_only_interrupts hold_preemption "${tasklet[@]}"
only_on default
check "without high-resolution timers, it says so" low_resolution
finish
