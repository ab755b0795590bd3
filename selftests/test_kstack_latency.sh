#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# kstack latency.
# shellcheck source=selftests/lib/kstack.sh
. "$(dirname "$0")/lib/kstack.sh"

HOLD=/sys/kernel/debug/fixture_hold
load_fixture fixture_hold

# ftrace's state outside kstack's own instance.
top_level() { (cd "$TRACEFS" && ls instances && cat current_tracer tracing_on set_event trace_options); }

save_top_level() { top_level >was; }
before_each save_top_level

# is_holder FUNCTION
is_holder() { grep -A 1 '"holder"' stdout | grep "\"$1\"" >/dev/null; }

# finds KIND HOLD FUNCTION: the fixture's hold is found, and lasts as long as the fixture measured.
finds() {
	local inside around duration
	# A longer stall of the host, on the guest's other CPU, can take the tracer's one record.
	for _ in 1 2 3 4 5; do
		exits 0 kstack latency "$1" --min 250ms --top 0 --format json -- sh -c "echo $2 300 >$HOLD"
		! is_holder "$3" || break
	done
	is_holder "$3" || fail "$(cat stdout)"
	read -r inside around <"$HOLD"
	duration=$(before duration_us "$3" stdout)
	note "$1: $duration us, by the fixture $inside to $around"
	expect_between "$duration" $((inside - 1)) $((around + 1))
	top_level | diff was -
}

softirq() {
	finds softirq "$1" "hold_$1"
	expect_match "\"vector\": \"$2\"" stdout
}

critical() {
	finds "$@"
	expect_equal "$(first method stdout)" ftrace
	expect_match '"began"' stdout
	expect_match '"function": "fixture_write"' stdout
}

several_causes() {
	for _ in 1 2 3 4 5; do
		exits 0 kstack latency preemptirqsoff --min 150ms --top 0 -- \
			sh -c "echo irqsoff 400 >$HOLD; sleep 3; echo preemptoff 200 >$HOLD"
		[ "$(grep -cE '^ *[0-9.]+ m?s .*hold_(interrupts|preemption) ' stdout)" -ne 2 ] || return 0
	done
	fail "$(cat stdout)"
}

signalled() {
	interrupted TERM 0 asks_for_ctrl_c kstack latency softirq
	top_level | diff was -
}

killed() {
	interrupted KILL 137 asks_for_ctrl_c kstack latency softirq
	expect_equal "$(ls "$TRACEFS/instances")" "kstack-$!"
	exits 3 kstack latency softirq -- false
	top_level | diff was -
}

in_the_way() {
	exits 3 kstack latency irqsoff -- kstack latency preemptoff -- true
	expect_match 'one irqsoff or preemptoff tracer at a time' stderr
	put_for_test 0 "$TRACEFS/tracing_on"
	expect_error 'echo 1 > /sys/kernel/tracing/tracing_on' kstack latency irqsoff -- true
	put 1 "$TRACEFS/tracing_on"
	top_level | diff was -
}

# A kernel with the tracers must be told to use the timers. Its checks also make them slow.
TIMERS='' MAX_RESOLUTION_US=2000
has_config !IRQSOFF_TRACER || TIMERS='--resolution 1ms'

# timers_name KIND FUNCTION COMMAND: the timers find FUNCTION while COMMAND is repeated.
timers_name() {
	# A busy host can keep all timers waiting through a hold, which then cannot be told from a stall.
	for _ in $(seq 20); do
		# shellcheck disable=SC2086 # Two words or none.
		exits 0 kstack latency "$1" $TIMERS --top 0 --format json -- \
			sh -c "for i in 1 2 3 4 5 6 7 8; do $3; sleep 0.01; done"
		! is_holder "$2" || break
	done
	is_holder "$2" || fail "$(cat stdout)"
	expect_equal "$(first method stdout)" timer
	expect_between "$(first resolution_us stdout)" 250 "$MAX_RESOLUTION_US"
	expect_no_match '"address"' stdout
	top_level | diff was -
}

freed_code() {
	timers_name irqsoff hold_in_init "insmod $FIXTURES/fixture_hold_init.ko; rmmod fixture_hold_init"
}

# The timer must come back with its CPU, and find a hold there.
hotplug() {
	local online=/sys/devices/system/cpu/cpu1/online
	# Under KASAN, hotplug has so many sections of a few milliseconds that they overflow the queue.
	has_config !KASAN || local TIMERS='--resolution 10ms' MAX_RESOLUTION_US=10000
	defer "put 1 $online"
	timers_name preemptoff hold_preemption \
		"[ \$i != 1 ] || { echo 0 >$online; echo 1 >$online; }; taskset 2 sh -c 'echo preemptoff 50 >$HOLD'"
}

timer_count() { grep -c pinned_timer_expired /proc/timer_list || true; }

owned_by_descriptor() {
	local pid
	kstack latency preemptoff --resolution 100ms 2>log &
	pid=$!
	defer "kill -KILL $pid 2>/dev/null || true"
	eventually grep -q Ctrl-C log
	expect_between "$(timer_count)" 1 "$(nproc)"
	expect_error 'another kstack is using the timers' kstack latency irqsoff --resolution 1ms -- true
	has_config RUST_STACK_TRACER || expect_error rmmod rmmod rust_stack_tracer
	kill -KILL "$pid"
	wait "$pid" 2>/dev/null || true
	expect_equal "$(timer_count)" 0
	expect_empty patched
}

refusals() {
	local command
	for command in '' irqsoff 'irqsoff 49' 'irqsoff 100001' 'softirq 100' 'irqsoff 100 1'; do
		expect_error 'Invalid argument' put "$command" /proc/kstack_latency
	done
	expect_error 'from 50us to 100ms' kstack latency irqsoff --resolution 49us -- true
	expect_error 'leave out --resolution' kstack latency softirq --resolution 1ms -- true
	expect_error 'not root' su nobody -c 'kstack latency irqsoff --resolution 1ms -- true'
	expect_error 'Permission denied' without admin cat /proc/kstack_latency
	# Newer kernels no longer let ftrace be turned off.
	put 0 /proc/sys/kernel/ftrace_enabled 2>/dev/null || return 0
	defer 'put 1 /proc/sys/kernel/ftrace_enabled'
	expect_error ftrace_enabled=1 kstack latency preemptoff --resolution 1ms -- true
}

neither() {
	rmmod rust_stack_tracer
	expect_error 'CONFIG_IRQSOFF_TRACER): the module is not installed' \
		uninstalled kstack latency irqsoff -- true
	exits 0 kstack latency irqsoff -- true
	expect_match '^Method: a timer on each CPU, with a resolution of [0-9]' stdout
}

BOTH='IRQSOFF_TRACER PREEMPT_TRACER'
check "a tasklet that holds a CPU is named and timed" softirq tasklet TASKLET
check "so is a timer" softirq timer TIMER
check_if "$BOTH" "so is code that turns interrupts off" critical irqsoff irqsoff hold_interrupts
check_if "$BOTH" "and code that turns preemption off" critical preemptoff preemptoff hold_preemption
check_if "$BOTH" "and either" critical preemptirqsoff irqsoff hold_interrupts
check_if "$BOTH" "a shorter section after a longer one is found too" several_causes
check_if "$BOTH" "what keeps the tracer from working is named" in_the_way
check "the timers name code that turns interrupts off for 5 ms" \
	timers_name irqsoff hold_interrupts "echo irqsoff 5 >$HOLD"
check "and code that turns preemption off" \
	timers_name preemptoff hold_preemption "echo preemptoff 5 >$HOLD"
check "and either" timers_name preemptirqsoff hold_only_interrupts "echo only_irqsoff 5 >$HOLD"
check "and a module's init function, which is freed at once" freed_code
check_if HOTPLUG_CPU "and a hold on a CPU that has been offline" hotplug
check "the timers belong to one kstack, and end when it is killed" owned_by_descriptor
check "what the timers cannot do is refused, with the cause" refusals
check_if '!IRQSOFF_TRACER !RUST_STACK_TRACER' "without the tracer, the module is loaded or asked for" neither
check "a signal leaves no instance" signalled
check "the instance of a killed kstack is removed by the next" killed
finish
