#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# The four files of the C tracer. Where the kernel has that tracer, it takes the same tests.
# shellcheck source=selftests/lib/stack.sh
. "$(dirname "$0")/lib/stack.sh"

modes() { expect_equal "$(stat -c %a stack_max_size stack_trace stack_trace_filter | xargs)" '640 440 640'; }

banner() {
	put 0 stack_max_size
	expect_equal "$(sed -n '4p' stack_trace)" '#  Stack tracer disabled'
	put 1 stack_max_size
	expect_no_match '^#' stack_trace
}

maximum() {
	local value
	for value in 1234=1234 +7=7 010=10 0=0 18446744073709551615=-1; do
		put "${value%=*}" stack_max_size
		expect_equal "$(cat stack_max_size)" "${value#*=}"
	done
	printf 5 >stack_max_size
	read -r value <stack_max_size
	expect_equal "$value" 5
}

bad_maximum() {
	local value
	put 77 stack_max_size
	for value in junk -1 0x10 '1 2' 1.5 ''; do
		expect_error 'Invalid argument' put "$value" stack_max_size
	done
	expect_error 'out of range' put 18446744073709551616 stack_max_size
	expect_error 'Invalid argument' put 0 stack_trace
	expect_equal "$(cat stack_max_size)" 77
}

filter_is() { expect_equal "$(sort stack_trace_filter | xargs)" "$1"; }

filter() {
	put chain_probe stack_trace_filter
	filter_is 'chain_probe [fixture_stack]'
	put 'vfs_read vfs_write' stack_trace_filter
	filter_is 'vfs_read vfs_write'
	echo 'ksys_rea[d]' >>stack_trace_filter
	filter_is 'ksys_read vfs_read vfs_write'
	echo '!vfs_w*' >>stack_trace_filter
	filter_is 'ksys_read vfs_read'
	printf 'vfs_write\r\nvfs_write\r\n' >stack_trace_filter
	filter_is vfs_write
	printf vfs_read | dd of=stack_trace_filter bs=1 status=none
	filter_is vfs_read
	echo '!vfs_read' >>stack_trace_filter
	filter_is '#### all functions enabled ####'
	put vfs_read stack_trace_filter
	echo >stack_trace_filter
	filter_is '#### all functions enabled ####'
}

globs() {
	put '*unlock*' stack_trace_filter
	grep -v __ftrace_invalid "$TRACEFS/available_filter_functions" | grep unlock | sort >/tmp/wanted
	expect_match . /tmp/wanted
	sort stack_trace_filter | diff /tmp/wanted -
}

# ftrace matches a word that is written alone, but not the later words of a list.
long_list() {
	local word words='vfs_read ksys_write *_unlock *mutex* ?sys_read vfs_*e[a-z] !*_mutex_* chain_* !vfs_read'
	set -f
	put '' stack_trace_filter
	for word in $words; do add_pattern "$word"; done
	sort stack_trace_filter >/tmp/wanted
	expect_match '^chain_probe ' /tmp/wanted
	put "$words" stack_trace_filter
	sort stack_trace_filter | diff /tmp/wanted -
	expect_error 'Invalid argument' put 'vfs_read vfs_write ksys_read vfs_rea' stack_trace_filter
	filter_is 'ksys_read vfs_read vfs_write'
}

add_pattern() { echo "$1" >>stack_trace_filter; }

bad_filter() {
	put vfs_read stack_trace_filter
	expect_error 'Invalid argument' add_pattern no_such_function
	expect_error 'Invalid argument' add_pattern '!!vfs_read'
	expect_error 'Invalid argument' add_pattern vfs_write:no_such_command
	expect_error 'Invalid argument' add_pattern "$(printf '%2000s' '' | tr ' ' x)"
	expect_error 'No such device' add_pattern '*:mod:not_loaded'
	filter_is vfs_read
}

switch() {
	put chain_probe stack_trace_filter
	expect_empty patched
	printf 1 >"$1"
	expect_equal "$(cat "$1")" 1
	put 5 "$1"
	expect_equal "$(cat "$1")" 5
	expect_error 'Invalid argument' put junk "$1"
	expect_error 'Invalid argument' put 99999999999 "$1"
	put 0 stack_max_size
	chain clean
	expect_match clean_outer stack_trace
	printf 0 >"$1"
	expect_empty patched
	chain depth 9000
	expect_match clean_outer stack_trace
}

# within DIRECTORY COMMAND...
within() {
	cd "$1"
	shift
	"$@"
}

# same_as_c_tracer DIRECTORY SWITCH
same_as_c_tracer() {
	local test
	for test in modes banner maximum bad_maximum filter globs long_list bad_filter; do
		check "$test, in $1" within "$1" "$test"
	done
	check "switch, in $1" within "$1" switch "$2"
}

same_as_c_tracer "$TRACER" enabled
same_as_c_tracer "$TRACEFS" "$SYSCTL"

one_state() {
	put 4321 "$TRACEFS/stack_max_size"
	expect_equal "$(cat stack_max_size)" 4321
	put vfs_read stack_trace_filter
	expect_equal "$(cat "$TRACEFS/stack_trace_filter")" vfs_read
	put 1 enabled
	expect_equal "$(cat "$SYSCTL")" 1
	expect_equal "$(stat -c %a "$SYSCTL")" 644
}

modules_in_filter() {
	grep -F '[fixture_stack]' "$TRACEFS/available_filter_functions" | sort >/tmp/wanted
	put ':mod:fixture_stack' stack_trace_filter
	sort stack_trace_filter | diff /tmp/wanted -
	put 'clean_*:mod:fixture_st*' stack_trace_filter
	echo '!*_middle:mod:fixture_stack' >>stack_trace_filter
	filter_is 'clean_inner [fixture_stack] clean_outer [fixture_stack]'
	put 'vfs_read:mod:!fixture_stack' stack_trace_filter
	filter_is vfs_read
	expect_error 'No such device' add_pattern vfs_write:mod:fixture_stack
}

list_follows_modules() {
	exec 3>stack_trace_filter
	echo vfs_read vfs_write ksys_read '!ksys_read' >&3
	load_fixture fixture_branch
	echo 'rare_*:mod:fixture_branch' rare_leaf branch_point '!rare_branch' >&3
	exec 3>&-
	filter_is 'branch_point [fixture_branch] rare_leaf [fixture_branch] vfs_read vfs_write'
}

mistake_loses_nothing() {
	put vfs_read stack_trace_filter
	expect_error 'Invalid argument' put no_such_function stack_trace_filter
	printf no_such_function >stack_trace_filter
	filter_is vfs_read
	put 77 stack_max_size
	expect_error 'Invalid argument' put "$(printf '%0100d' 5)" stack_max_size
	expect_equal "$(cat stack_max_size)" 77
}

saved_on_windows() {
	printf '\357\273\277vfs_read\r\n\r\nvfs_write\r\n' >stack_trace_filter
	filter_is 'vfs_read vfs_write'
	printf ' 123\r\n' >stack_max_size
	expect_equal "$(cat stack_max_size)" 123
}

refused_registration() {
	put chain_probe stack_trace_filter
	load_fixture fixture_refuse
	expect_error busy put 1 "$1"
	unload fixture_refuse
	expect_equal "$(cat "$1")" 0
	expect_empty patched
	put 1 "$1"
	measures clean
}

one_snapshot() {
	trace_probe
	measures clean
	cat stack_trace >/tmp/before
	{
		dd bs=1 count=150 status=none
		chain depth 9000
		dd bs=7 status=none
	} <stack_trace | cmp - /tmp/before
}

only_root() {
	local file
	for file in "$TRACEFS/stack_trace" "$TRACER"/*; do
		expect_error 'Permission denied' su nobody -c "cat $file"
	done
	expect_error 'Permission denied' su nobody -c "echo 1 >$SYSCTL"
}

check_if '!STACK_TRACER' "tracefs, the sysctl and our directory show one state" one_state
check "patterns can name modules" modules_in_filter
check "a list sees a module that is loaded between its words" list_follows_modules
check "a bad pattern or an overlong number changes nothing" mistake_loses_nothing
check "a byte order mark, CRLF and spaces are read past" saved_on_windows
check "a failed registration reaches the writer, and leaves the tracer off" refused_registration enabled
check_if '!STACK_TRACER' "the same through the sysctl" refused_registration "$SYSCTL"
check "a reader sees one snapshot, however small its reads" one_snapshot
check "other users can read and start nothing" only_root
finish
