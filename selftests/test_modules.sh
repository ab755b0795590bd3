#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Modules that come and go: those in the tables, and the tracer itself.
# shellcheck source=selftests/lib/stack.sh
. "$(dirname "$0")/lib/stack.sh"

names_outlive_module() {
	local address file
	load_fixture fixture_one
	address=$(cat /sys/kernel/debug/fixture_one)
	put one_probe stack_trace_filter
	put 1000 stack_floor
	put 1 enabled
	put run /sys/kernel/debug/fixture_one
	put 0 enabled
	for file in stack_trace stack_trace_top stack_functions; do
		expect_match 'one_probe.* \[fixture_one\]' "$file"
		cat "$file" >"/tmp/$file"
	done

	unload fixture_one
	eventually load_two_at "$address"
	for file in stack_trace stack_trace_top stack_functions; do
		diff "/tmp/$file" "$file"
	done
}

filter_loses_module() {
	load_fixture fixture_one
	put one_probe stack_trace_filter
	put 1 enabled
	unload fixture_one
	put 0 stack_max_size
	load_fixture fixture_two
	# The callback for kdump stays for as long as the tracer is on.
	expect_empty sed /^crash_save_vmcoreinfo/d "$TRACEFS/enabled_functions"
	expect_empty cat stack_trace_filter
	expect_equal "$(cat stack_max_size)" 0
	unload fixture_two
	echo chain_probe >>stack_trace_filter
	measures clean
}

# The tracer's notifier has run for the module that is going, but ftrace still lists its functions.
filter_refuses_leaving_module() {
	load_fixture fixture_slow_unload
	load_fixture fixture_one
	trace_probe
	rmmod fixture_one &
	eventually grep -qx 1 /sys/kernel/debug/fixture_slow_unload
	expect_match one_probe "$TRACEFS/available_filter_functions"
	expect_error nvalid sh -c 'echo one_probe >>stack_trace_filter'
	put release /sys/kernel/debug/fixture_slow_unload
	wait $!
	unload fixture_slow_unload
	echo vfs_read >>stack_trace_filter
	expect_equal "$(cut -d ' ' -f 1 stack_trace_filter | sort | xargs)" 'chain_probe vfs_read'
}

# The tracer keeps 64 ranges of unloaded text. Past that it merges them, over the modules in between.
filter_survives_many_unloads() {
	local number kept
	for number in $(seq 100 239); do
		sed "s/fixture_one/fixture_$number/g" "$FIXTURES/fixture_one.ko" >/tmp/copy.ko
		insmod /tmp/copy.ko
	done
	put one_probe stack_trace_filter
	for number in $(seq 100 2 239); do rmmod "fixture_$number"; done
	kept=$(sort stack_trace_filter)
	put chain_probe stack_trace_filter
	for number in $(seq 101 2 239); do rmmod "fixture_$number"; done
	expect_equal "$kept" "$(seq 101 2 239 | sed 's/.*/one_probe [fixture_&]/')"
}

init_code_keeps_name() {
	put 1 enabled
	put 0 stack_max_size
	load_fixture fixture_one
	unload fixture_one
	put 0 enabled
	load_fixture fixture_two
	unload fixture_two
	expect_match 'one_deep.* \[fixture_one\]' stack_trace
	expect_match '(same_shape_init|init_module).* \[fixture_one\]' stack_trace
}

parameters() {
	rmmod rust_stack_tracer
	modprobe rust_stack_tracer enabled=1 filter=chain_probe,vfs_read,!vfs_read
	cd "$TRACER"
	expect_equal "$(cat enabled) $(cat stack_trace_filter)" '1 chain_probe [fixture_stack]'
	measures clean
}

bad_parameter() {
	rmmod rust_stack_tracer
	expect_error nvalid modprobe rust_stack_tracer enabled=1 filter=no_such_function
	dmesg | tail -n 3 >/tmp/said
	expect_match "'no_such_function' matches no function" /tmp/said
	expect_empty patched
	[ ! -e "$TRACER" ] || fail "the directory was left behind"
}

unload_while_enabled() {
	rmmod rust_stack_tracer
	modprobe rust_stack_tracer enabled=1
	put 8 "$TRACER/stack_floor"
	put 8 "$TRACER/stack_warn_size"
	chain depth 9000
	rmmod rust_stack_tracer
	expect_empty patched
	chain depth 10000
}

# An open file keeps the module, and so stays usable.
unload_with_file_open() {
	exec 3<"$1"
	expect_error 'unavailable' rmmod rust_stack_tracer
	expect_match Depth /dev/fd/3
	exec 3<&-
	rmmod rust_stack_tracer
	[ ! -e "$1" ] || fail "$1 was left behind"
}

unload_with_sysctl_open() {
	exec 3</proc/sys/kernel/stack_tracer_enabled
	rmmod rust_stack_tracer
	expect_error 'No such file' cat <&3
}

# libbpf-tools read each name into 256 bytes.
names_are_short() {
	awk '$3 ~ /_R.*stack_tracer/ { print length($3) }' /proc/kallsyms | sort -n | tail -n 1 >/tmp/longest
	expect_between "$(cat /tmp/longest)" 100 255
}

check "no symbol of the tracer is too long for libbpf-tools" names_are_short
check "frames keep their names when another module takes their addresses" names_outlive_module
check "a filter whose module has gone traces nothing, not everything" filter_loses_module
check "a module that is half gone cannot get into a filter" filter_refuses_leaving_module
check "frames of a module's init code keep their names" init_code_keeps_name
check "a filter keeps the modules that stay while 70 around them go" filter_survives_many_unloads

require '!RUST_STACK_TRACER'
check "enabled= and filter= act at load" parameters
check "a bad filter= fails the load, says why and leaves nothing" bad_parameter
check "unloading with everything on unpatches the kernel" unload_while_enabled
check "a file open in debugfs holds the module" unload_with_file_open "$TRACER/stack_trace"
check_if '!STACK_TRACER' "so does one in tracefs" unload_with_file_open "$TRACEFS/stack_trace"
check_if '!STACK_TRACER' "an open sysctl is revoked" unload_with_sysctl_open
finish
