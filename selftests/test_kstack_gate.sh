#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# A recording cannot be disturbed, leaves the tracer as it was, and passes no limit that it cannot judge.
# shellcheck source=selftests/lib/recording.sh
. "$(dirname "$0")/lib/recording.sh"

FTRACE=/proc/sys/kernel/ftrace_enabled

fill_own_tables() {
	put chain_probe "$TRACER/stack_trace_filter"
	put 3000 "$TRACER/stack_floor"
	put 1 "$TRACER/enabled"
	put 'depth 12160' "$CHAINS"
	put hardirq "$CHAINS"
	state >was
	expect_match '^stack_max_size:121[0-9][0-9]$' was
}

cannot_be_disturbed() {
	fill_own_tables
	cat >disturb <<-EOF
		cd $TRACER
		for change in enabled=0 stack_max_size=99999 stack_max_size_irq=99999 stack_floor=16000 \\
			stack_trace_filter=vfs_read stack_trace_top=0 stack_functions=0 $FTRACE=0; do
			(echo \${change#*=} >\${change%=*}) 2>&1 | grep -cE 'busy|not supported'
		done >$PWD/refusals
		echo 0 >stats
		echo branch 1 >$BRANCH
	EOF
	exits 1 kstack record --limit 8k -- sh disturb
	expect_equal "$(xargs <refusals)" '1 1 1 1 1 1 1 1'
	# The tracer's own filter has none of these functions.
	expect_equal "$(first depth kstack.json) $(first function kstack.json)" "$(cat "$BRANCH") rare_leaf"
	expect_no_match incomplete stdout
	state | diff was -
}

# shellcheck disable=SC2016 # For the command's shell.
killed() {
	fill_own_tables
	kstack record -o killed.json -- sh -c 'echo $$ >pid; exec sleep 600' 2>stderr &
	eventually has_started
	has_config RUST_STACK_TRACER || expect_error unavailable rmmod rust_stack_tracer
	kill -KILL $!
	wait $! || true
	state | diff was -
	kill "$(cat pid)"
	put 0 "$TRACER/stack_max_size"
	put clean "$CHAINS"
	expect_equal "$(cat "$TRACER/stack_max_size")" "$(noted_depth)"
}

# is_incomplete REASON: kstack.json says so, and passes no limit that it is not over.
is_incomplete() {
	expect_match "The run is incomplete. $1" stdout
	expect_match "is incomplete, so --limit cannot be checked. $1" stderr
	exits 2 kstack report kstack.json --limit 15k
	expect_match "$1" stderr
	exits 2 kstack headroom kstack.json --module "$FIXTURES/fixture_branch.ko" --limit 15k
	expect_match "$1" stderr
	exits 1 kstack report kstack.json --limit 4k
	exits 0 kstack report kstack.json
}

cut_short() {
	exits 2 kstack record --limit 15k --duration 3 -- sh -c "echo branch 0 >$BRANCH; exec sleep 600"
	is_incomplete 'The command was still running'
}

filtered() {
	exits 2 kstack record --limit 15k --filter branch_point --filter 'rare_*' -- sh -c "echo branch 0 >$BRANCH"
	expect_equal "$(first function kstack.json)" branch_point
	is_incomplete 'Only the functions in a filter'
	expect_error 'no_such matches no function' kstack record --filter no_such -- true
}

ftrace_off() {
	put_for_test 0 "$FTRACE"
	exits 2 kstack record -- true
	expect_match 'kernel.ftrace_enabled=1' stderr
	exits 1 kstack doctor
	expect_match '^record +missing .*kernel.ftrace_enabled=1' stdout
}

headroom_needs_functions() {
	local branch="$FIXTURES/fixture_branch.ko"
	exits 0 kstack record --limit 15k --floor 4096 -- sh -c "echo branch 0 >$BRANCH"
	exits 2 kstack headroom kstack.json --module "$branch" --limit 15k
	expect_match 'lacks the functions above its floor' stderr
	exits 0 kstack record -- sh -c "echo branch 0 >$BRANCH"
	exits 0 kstack headroom kstack.json --module "$branch" --limit 15k
	exits 2 kstack headroom kstack.json --module "$branch" --module "$FIXTURES/fixture_stack.ko" --limit 15k
	expect_match 'no function of .*fixture_stack.ko ran' stderr
}

short_lived_module() {
	local id
	load_fixture fixture_one
	id=$(od -An -v -tx1 -j16 /sys/module/fixture_one/notes/.note.gnu.build-id | tr -d ' \n')
	unload fixture_one
	exits 0 kstack record -- sh -c "insmod $FIXTURES/fixture_one.ko; rmmod fixture_one
		insmod $FIXTURES/fixture_two.ko; rmmod fixture_two"
	expect_equal "$(first fixture_one kstack.json)" "$id"
	expect_match '"one_deep\+0x[0-9a-f]+ \[fixture_one\]"' kstack.json
	expect_match '"function": "one_probe"' kstack.json
}

privileges() {
	local file
	for file in /proc/kstack_record /proc/kstack_sleep; do
		expect_error 'Permission denied' without root cat "$file"
		expect_error 'Permission denied' without admin cat "$file"
		expect_equal "$(head -n 1 "$file")" 'version 1'
		expect_error 'Invalid argument' put stop "$file"
	done
}

foreign_link() {
	put_for_test 1 /proc/sys/fs/protected_symlinks
	mkdir -m 1777 shared
	echo precious >target
	ln -s "$PWD/target" shared/kstack.json
	chown -h 65534 shared/kstack.json
	expect_error 'link is not followed' kstack record -o shared/kstack.json -- true
	expect_equal "$(cat target)" precious
}

private_file() {
	put_for_test 2 /proc/sys/kernel/kptr_restrict
	echo earlier >private.json
	# ftrace's own trampolines have no name, and show in the chains of interrupts.
	# Under KASAN, two tracers on every function make a tick take longer than the time to the next.
	has_config !KASAN || put 'vfs_*' "$TRACEFS/set_ftrace_filter"
	put function "$TRACEFS/current_tracer"
	exits 0 kstack record --sleeps -o private.json -- sh -c 'loop fork 20; sleep 0.1'
	expect_equal "$(stat -c %a private.json) $(cat private.json.old)" '600 earlier'
	expect_no_match '0xffff' private.json
}

check "no file can disturb a recording, which leaves the tracer's own tables alone" cannot_be_disturbed
check "after SIGKILL the tracer is as it was, and goes on" killed
check "a command that --duration cuts short passes no limit" cut_short
check "nor does a filtered recording" filtered
if (put 0 "$FTRACE" && put 1 "$FTRACE") 2>/dev/null; then
	check "with ftrace turned off, record and doctor say so" ftrace_off
else
	skip "with ftrace turned off, record and doctor say so" "ftrace cannot be turned off"
fi
check "headroom passes no floor, and no module that did not run" headroom_needs_functions
check "a module that comes and goes keeps its build id, its functions and its calls" short_lived_module
check "the descriptors take CAP_SYS_ADMIN" privileges
check "another user's link in a sticky directory is not followed" foreign_link
check "a recording is private, has no hidden address, and keeps the old one" private_file
finish
