#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Lean mode and kstack watch under lockdep and KASAN, which is too slow for their other tests.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

# The last line is the depth of the cold call, by the fixture's stack pointer.
watch_and_yield() {
	# shellcheck disable=SC2016 # For the guest's shell.
	boot 0 "${GUEST_FILES[@]}" --append kmemleak=off -- sh -ec 'insmod fixture_lean.ko
		fixture=/sys/kernel/debug/fixture_lean
		kstack watch --directory saved --interval 30s &
		until grep -qs "^kstack_unhooked_functions [1-9]" saved/kstack.prom; do sleep 2; done
		echo cold >$fixture
		kstack record --floor 0 --filter vfs_read -- true >/dev/null
		kill $! && wait $!
		rmmod rust_stack_tracer
		cat saved/kstack.prom
		head -n 1 $fixture' </dev/null
	local depth
	depth=$(tail -n 1 stdout)
	expect_between "$(awk '/^kstack_stack_max_bytes.*task/ { print $2 }' stdout)" $((depth - 512)) $((depth + 2048))
	expect_match 'not tracing while a recording runs' stderr
}

only_on debug
check "watch learns, finds a cold frame and steps aside, with no report from the kernel" watch_and_yield
finish
