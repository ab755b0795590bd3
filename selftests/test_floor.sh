#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# What calls deeper than stack_floor feed: the runners-up and each function's deepest entry.
# shellcheck source=selftests/lib/stack.sh
. "$(dirname "$0")/lib/stack.sh"

# trace_fixture FLOOR: all of the fixture's functions, and not only the last of each chain.
trace_fixture() {
	put ':mod:fixture_stack' stack_trace_filter
	put "$1" stack_floor
}

# The large frames of the listed chains, in order.
listed() { rows stack_trace_top | grep -oE 'large_frame_[0-9]+|shared_frame|same_[a-z]+' | xargs; }

entry_of() { awk -v name="$1" '$2 == name { print $1 }' stack_functions; }

off_by_default() {
	chain clean
	expect_equal "$(cat stack_floor stack_trace_top stack_functions)" 0
}

bad_values() {
	local file value
	for file in stack_floor stack_warn_size; do
		put "$STACK_SIZE" "$file"
		for value in $((STACK_SIZE + 1)) -1 junk 99999999999999999999 ''; do
			expect_error 'Invalid argument' put "$value" "$file"
		done
		expect_equal "$(cat "$file")" "$STACK_SIZE"
		put 0 "$file"
	done
	for file in stack_trace_top stack_functions stack_histogram stats; do
		expect_error 'Invalid argument' put 1 "$file"
	done
}

only_below_floor() {
	chain depth 6000
	put "$(noted_depth)" stack_floor
	chain depth 5000
	expect_empty cat stack_trace_top stack_functions
	chain depth 7000
	expect_equal "$(cat stack_functions)" "$(noted_depth) chain_probe [fixture_stack]"
}

sixteen_deepest() {
	local number
	put 2000 stack_floor
	for number in 0 19 1 18 2 17 3 16 4 15 5 14 6 13 7 12 8 11 9 10 19 4; do
		chain large_frame "$number"
	done
	expect_equal "$(listed)" "$(seq 19 -1 4 | sed 's/^/large_frame_/' | xargs)"
	expect_equal "$(counter top_evicted)" 4
	expect_no_match '^# .* comm $' stack_trace_top
}

variations_take_one_entry() {
	local number
	trace_fixture 2000
	chain large_frame 1
	chain large_frame 2
	for number in $(seq 0 19) $(seq 18 -1 0) 19; do
		chain small_frame "$number"
	done
	expect_equal "$(listed)" 'shared_frame large_frame_2 large_frame_1'
	expect_match small_frame_19 stack_trace_top
}

same_depth_and_ending() {
	put 2000 stack_floor
	chain same 0
	chain same 1
	expect_equal "$(rows stack_trace_top | grep -c "^$(noted_depth) chain_probe")" 2
}

origin() {
	local before after time
	put 2000 stack_floor
	read -r before _ </proc/uptime
	# shellcheck disable=SC2016 # For the inner shell.
	taskset -c $(($(nproc) - 1)) sh -c \
		'printf "a b\033\n" >/proc/self/comm; echo $$ >/tmp/pid; echo clean >$0' "$FIXTURE"
	read -r after _ </proc/uptime
	expect_match "^# 1: depth $(noted_depth) pid $(cat /tmp/pid) cpu $(($(nproc) - 1)) time [0-9.]+ comm a b.x1b.x0a\$" \
		stack_trace_top
	time=$(awk '$1 == "#" { print int($10); exit }' stack_trace_top)
	expect_between "$time" "${before%.*}" $((${after%.*} + 1))
	put "$(noted_depth)" /tmp/depth
	expect_noted stack_trace_top /tmp/depth
}

# A function is entered one return address below its caller's row.
every_function() {
	local push=8 depth function entry=''
	has_config X86_64 || push=0
	trace_fixture 1000
	chain depth 5000
	chain clean
	tac "$FIXTURE" >/tmp/noted
	chain depth 4000
	while read -r depth function; do
		[ -z "$entry" ] || expect_equal "$function $(entry_of "$function")" "$function $entry"
		entry=$((depth + push))
	done </tmp/noted
	cut -d ' ' -f 1 stack_functions | sort -cnr
}

interrupts_stay_out() {
	trace_fixture 5000
	chain hardirq
	expect_empty cat stack_trace_top stack_functions
}

again_after_reset() {
	trace_fixture 5000
	chain clean
	put '' stack_functions
	chain clean
	expect_equal "$(entry_of chain_probe)" "$(noted_depth)"
	put '' stack_trace_top
	expect_empty cat stack_trace_top
	chain clean
	expect_match clean_outer stack_trace_top
}

real_workload() {
	put '' stack_trace_filter
	put 1500 stack_floor
	put 0 stack_max_size
	put 0 stack_trace_top
	put 0 stack_functions
	workload
	put 0 enabled
	rows stack_trace_top >/tmp/rows
	expect_equal "$(grep -c '^# ' stack_trace_top)" 16
	expect_equal "$(head -n 1 /tmp/rows | cut -d ' ' -f 1)" "$(cat stack_max_size)"
	expect_equal "$(head -n 1 stack_functions | cut -d ' ' -f 1)" "$(cat stack_max_size)"
	expect_no_match rst_trampoline /tmp/rows
	expect_match ext4 /tmp/rows
	expect_match shrink_folio_list /tmp/rows

	# The documented rule: a quarter of each chain's bytes is in functions that no deeper one has.
	awk '$1 == "#" { depth[++n] = $4 }
		/^ *[0-9]+\)/ { sub(/\+.*/, "", $4); bytes[n, $4] += $3; names[n] = names[n] " " $4 }
		END {
			for (a = 1; a <= n; a++) for (b = a + 1; b <= n; b++) {
				own = 0; count = split(names[b], name); split("", done)
				for (i = 1; i <= count; i++)
					if (!((a, name[i]) in bytes) && !done[name[i]]++) own += bytes[b, name[i]]
				if (own * 4 < depth[b] && depth[a] > depth[b]) { print b " repeats " a; exit 1 }
			}
		}' stack_trace_top
}

before_each trace_probe
check "nothing is collected without a floor" off_by_default
check "values out of range are refused and change nothing" bad_values
check "calls above the floor are left out" only_below_floor
check "of 20 different chains, the 16 deepest are listed in order" sixteen_deepest
check "two chains of one depth and ending are both found" same_depth_and_ending
check "a chain comes with its task's escaped name, pid, CPU and time" origin
check "a path, its prefixes and 20 endings take one entry" variations_take_one_entry
check "each function has its deepest entry" every_function
check "interrupt stacks feed neither table" interrupts_stay_out
check "a known chain is recorded again after a reset" again_after_reset
check "the workload gives 16 chains that differ" real_workload
finish
