#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# With a crash kernel loaded, a panic never reaches the panic notifiers.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

only_on debian

# The crash kernel has no root, so it panics in turn, which ends the guest.
dies_into_kdump() {
	add_debian_program GUEST_FILES kexec-tools kexec
	# shellcheck disable=SC2016 # For the guest's shell.
	boot 125 "${GUEST_FILES[@]}" --file "$IMAGE" --memory 1024 --append crashkernel=256M --out out -- sh -ec '
		insmod fixture_stack.ko
		kexec --kexec-file-syscall --load-panic vmlinuz --append "$(cat /proc/cmdline) nr_cpus=1 loglevel=7"
		cd /sys/kernel/debug
		echo chain_probe >rust_stack_tracer/stack_trace_filter
		echo 1 >rust_stack_tracer/enabled
		echo "large_frame 3" >fixture_stack
		cat fixture_stack >/out/noted
		echo panic >fixture_stack'
	grep -aoE 'rust_stack_tracer: deepest task stack$|Linux version' stderr >order
	expect_equal "$(xargs <order)" 'rust_stack_tracer: deepest task stack Linux version'
	console_table 'deepest task stack' >rows
	expect_equal "$(head -n 3 rows)" "$(cat out/noted)"
}

check "a panic prints the tables, and then starts the crash kernel" dies_into_kdump
finish
