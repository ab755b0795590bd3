#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# kstack record, report and headroom.
# shellcheck source=selftests/lib/recording.sh
. "$(dirname "$0")/lib/recording.sh"

# The last function of the fixtures' chains has at most a frame pointer on the stack.
expect_peak_of() { expect_between "$(used task)" "$1" $(($1 + 8 + SANITIZER_FRAMES)); }

exact() {
	local depth
	put 1234 "$TRACER/stack_max_size"
	put 567 "$TRACER/stack_floor"
	state >was
	exits 0 kstack record -- sh -c "echo hardirq >$CHAINS; cat $CHAINS >irq
		echo large_frame 19 >$CHAINS; echo small_frame 3 >$CHAINS; cat $CHAINS >task"
	state | diff was -
	expect_chain 'Deepest task stack' task
	depth=$(used task)
	expect_peak_of "$(noted_depth shown)"
	expect_chain 'Deepest interrupt stack' irq
	expect_match "task stack used $depth of $STACK_SIZE bytes .* $((STACK_SIZE - depth)) are left" stdout
	expect_match '^ *[0-9]+  task +sh \([0-9]+\) +\[fixture_stack\] .*  large_frame_19 ' stdout
	expect_equal "$(first format kstack.json) $(first release kstack.json)" "1 $(uname -r)"
	od -An -v -tx1 /sys/kernel/notes | tr -d ' \n' >notes
	expect_match "474e5500$(first build_id kstack.json | grep -E '^.{40}$' || echo none)" notes
	mv stdout summary
	exits 0 kstack report kstack.json
	diff summary stdout
}

until_signal() {
	state >was
	interrupted INT 0 asks_for_ctrl_c kstack record -o signalled.json
	state | diff was -
	exits 0 kstack report signalled.json
}

signal_with_command() {
	state >was
	# shellcheck disable=SC2016 # For the command's shell.
	interrupted "$1" 3 has_started kstack record -o signalled.json -- sh -c 'echo $$ >pid; exec sleep 600'
	expect_equal "$(first status signalled.json)" "$2"
	[ ! -d "/proc/$(cat pid)" ]
	state | diff was -
}

limit() {
	exits 0 kstack record -- sh -c "echo branch 1 >$BRANCH"
	local depth
	expect_peak_of "$(cat "$BRANCH")"
	depth=$(used task)
	exits 0 kstack record --limit "$depth" -- sh -c "echo branch 1 >$BRANCH"
	exits 1 kstack record --limit $((depth - 1)) -- sh -c "echo branch 1 >$BRANCH"
	expect_match "reached $depth bytes, 1 over the limit" stderr
	exits 1 kstack record --limit 5000 -- sh -c "echo hardirq >$CHAINS"
	expect_match 'interrupt stack reached' stderr
}

failed_command() {
	exits 3 kstack record --limit 15k -o failed.json -- sh -c 'exit 1'
	expect_equal "$(first status failed.json)" 1
	exits 1 kstack record --limit 8 -- false
	expect_match 'command failed' stderr
}

duration() {
	exits 0 kstack record --duration 300ms -- sleep 600
	expect_between "$(first elapsed_us kstack.json)" 300000 60000000
	expect_empty values status kstack.json
}

mistakes_keep_the_file() {
	state >was
	echo earlier >kstack.json
	expect_error 'no such command' kstack record -- no-such-command
	expect_error 'cannot write' kstack record -o missing/a.json -- true
	expect_error 'floor must be within' kstack record --floor 1024k -- true
	expect_equal "$(cat kstack.json)" earlier
	state | diff was -
}

one_at_a_time() {
	exits 3 kstack record -- kstack record -o inner.json -- true
	expect_match 'another kstack is using the stack tracer' stderr
}

live_state() {
	put 0 "$TRACER/stack_max_size"
	put 1 "$TRACER/enabled"
	put 'small_frame 5' "$CHAINS"
	put 0 "$TRACER/enabled"
	RANDOM_OFFSET=0
	cat "$CHAINS" >task
	exits 0 kstack report
	expect_chain 'Deepest task stack' task
	exits 0 kstack report "$TRACER/stack_trace"
	expect_chain 'Deepest task stack' task
}

control_characters() {
	exits 0 kstack record -- sh -c "printf '\\033[2J<b>\\n\\233' >/proc/\$\$/comm; echo small_frame 1 >$CHAINS"
	expect_match '\\x1b\[2J<b>\\x0a\\x9b' stdout
	cat stdout kstack.json | tr -d '\n -~' >raw
	[ ! -s raw ]
}

full_disk() {
	mkdir small
	mount -t tmpfs -o size=4k tmpfs small
	defer 'umount small'
	echo old >small/a.json
	exits 2 kstack record -o small/a.json -- true
	expect_equal "$(ls -A small) $(cat small/a.json)" 'a.json old'
	expect_match 'task stack used' stdout
}

headroom() {
	exits 0 kstack record -o usual.json -- sh -c "echo branch 0 >$BRANCH"
	expect_no_match rare_ usual.json
	exits 0 kstack headroom usual.json --module "$FIXTURES/fixture_branch.ko" --format json
	mv stdout predicted.json
	# If an interrupt landed on deep_caller(), that is the kept chain, and the same prediction starts there.
	echo "$(first function predicted.json) $(first confidence predicted.json)" >start
	expect_match '^(branch_point|deep_caller) high$' start
	exits 0 kstack record -o forced.json -- sh -c "echo branch 1 >$BRANCH"
	note "predicted $(first depth predicted.json), then traced $(first depth forced.json)"
	expect_equal "$(first depth forced.json)" "$(cat "$BRANCH")"
	expect_equal "$(before depth rare_branch predicted.json)" "$(before depth rare_branch forced.json)"
	# The tracer sees the last function before it has saved a frame pointer.
	has_config UNWINDER_FRAME_POINTER || expect_equal "$(first depth predicted.json)" "$(cat "$BRANCH")"
}

build_ids() {
	exits 0 kstack record -o forced.json -- sh -c "echo branch 1 >$BRANCH"
	exits 0 kstack report forced.json --module "$FIXTURES/fixture_branch.ko"
	expect_match 'rare_branch.* fixture_branch\.c:[0-9]+ +frame 3000' stdout
	sed 's/"fixture_branch": "..../"fixture_branch": "/' forced.json >other.json
	expect_error 'has build id' kstack report other.json --module "$FIXTURES/fixture_branch.ko"
}

c_tracer() {
	rmmod rust_stack_tracer
	put 77 "$TRACEFS/stack_max_size"
	exits 2 uninstalled kstack record --limit 15k -- sh -c "echo small_frame 7 >$CHAINS"
	expect_equal "$(cat "$SYSCTL") $(cat "$TRACEFS/stack_max_size")" '0 77'
	expect_match 'shared_frame\+' stdout
	expect_equal "$(first depth kstack.json)" "$(awk '$1 == "0)" { print $2 }' "$TRACEFS/stack_trace")"
	expect_match 'interrupt stacks.*are missing.*not installed for this kernel' stdout
	expect_match 'incomplete, so --limit cannot be checked. The C tracer' stderr
}

check "a recording has the fixture's chains, and every setting is put back" exact
check "without a command it runs until a signal, and puts the settings back" until_signal
check "SIGTERM reaches the command, and the recording is saved" signal_with_command TERM 143
check "so does SIGHUP" signal_with_command HUP 129
check "the limit is exact, and holds for interrupt stacks" limit
check "a failed command is told from a limit" failed_command
check "--duration ends a command without failing" duration
check "a mistake in the arguments leaves the old file" mistakes_keep_the_file
check "a second kstack is refused" one_at_a_time
check "report shows the live state, and reads the tracer's own file" live_state
check "control characters in a task's name are spelt out" control_characters
check "a full disk leaves the old file, and still gives the summary" full_disk
check "headroom predicts what the tracer measures once the branch is forced" headroom
check_if DEBUG_INFO "a module gives lines and locals, unless its build id differs" build_ids
check_if 'STACK_TRACER !RUST_STACK_TRACER' "without the module it uses the C tracer, which passes no limit" c_tracer
finish
