#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# What reaches the console of a kernel that dies.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

# dies FILTER COMMAND...: the fixture's commands, with the tracer on, bring the guest down. Its notes go
# to out/noted, since a crash loses the output that is still on its way.
dies() {
	local filter=$1
	shift
	# shellcheck disable=SC2016 # For the guest's shell.
	boot 125 "${GUEST_FILES[@]}" --out out -- sh -ec 'insmod fixture_stack.ko; cd /sys/kernel/debug
		: >/out/noted
		echo "$0" >rust_stack_tracer/stack_trace_filter
		echo 2000 >rust_stack_tracer/stack_floor
		echo 1 >rust_stack_tracer/enabled
		for command; do echo "$command" >fixture_stack; cat fixture_stack >>/out/noted; done' "$filter" "$@"
}

end_marker() {
	dies chain_probe end_marker
	console_table 'deepest task stack' >rows
	expect_equal "$(head -n 4 rows | cut -d ' ' -f 2 | xargs)" 'chain_probe clean_inner clean_middle clean_outer'
	grep -aE 'deepest task stack|kernel BUG at|Internal error' stderr | first_lines 1 >first
	expect_match deepest first
	expect_empty cat out/noted
}

panic() {
	dies chain_probe hardirq 'large_frame 3' 'large_frame 19' panic
	console_table 'deepest interrupt stack' >interrupt
	console_table 'deepest task stack' >task
	expect_equal "$(head -n 4 interrupt)" "$(head -n 4 out/noted)"
	expect_equal "$(head -n 3 task)" "$(tail -n 3 out/noted)"
	expect_match 'large_frame_3\+' stderr
}

# guard_page SHIFT: the shift decides whether the fixture or the hook makes the fatal push.
guard_page() {
	dies '' "overflow $1"
	expect_match 'stack guard page was hit|kernel stack overflow|Insufficient stack' stderr
	console_table 'deepest task stack' >rows
	expect_between "$(grep -c recurse_forever rows)" 40 500
	expect_match fixture_write rows
	expect_equal "$(grep -ac 'deepest task stack$' stderr)" 1
}

check "an overwritten end marker prints the table, and then stops the kernel" end_marker
check "a panic prints the deepest chains of both stacks, and the runners-up" panic
shifts=16
[[ $KERNEL != default ]] || shifts='16 80 144 208'
for shift in $shifts; do
	check_if VMAP_STACK "an overflow into the guard page, shifted by $shift, prints the chain that led there" \
		guard_page "$shift"
done
finish
