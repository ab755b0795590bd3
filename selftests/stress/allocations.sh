#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Fails every allocation in turn, at load and in each file.
# shellcheck source=selftests/stress/common.sh
. "$(dirname "$0")/common.sh"

require FAILSLAB FAIL_PAGE_ALLOC

# By default, fault injection spares the allocations that may sleep, and single pages.
allow_all_failures() {
	local kind
	for kind in failslab fail_page_alloc; do
		put 0 "/sys/kernel/debug/$kind/verbose"
		put N "/sys/kernel/debug/$kind/ignore-gfp-wait"
	done
	put N /sys/kernel/debug/fail_page_alloc/ignore-gfp-highmem
	put 0 /sys/kernel/debug/fail_page_alloc/min-order
}
before_each allow_all_failures

with_failures() {
	local said
	said=$(fail_allocations "$@")
	note "$*: $said"
	# The console is silenced, so only the log has a warning's text.
	dmesg -c | sed -n '/cut here/,/end trace/p' >/tmp/warnings
	expect_empty first_lines 70 </tmp/warnings
}

loading() {
	load_fixture fixture_spare_loader
	rmmod rust_stack_tracer
	with_failures load "$HERE/rust_stack_tracer.ko" "enabled=1 filter=$VFS_READ"
	expect_empty patched
	[ ! -e "$TRACER" ] || fail "the directory was left behind"
	modprobe rust_stack_tracer
}

fill_tables() {
	everything_on 'vfs_* :mod:fixture_stack'
	put 0 stack_warn_size
	put "follow $$" sleep_detail
	for number in 0 5 19; do chain large_frame "$number"; done
	chain hardirq
}

reading() {
	local file
	for file in $(all_files); do with_failures read "$file"; done
}

# Each write is undone by the second text, so that it has the same work to do every time.
writing() {
	local file
	for file in $(writable_files); do
		case ${file##*/} in
		*enabled) with_failures write "$file" 1 0 ;;
		*filter) with_failures write "$file" 'clean_*:mod:fixture_stack' "$VFS_READ" ;;
		sleep_tasks) with_failures write "$file" $$ off ;;
		sleep_detail)
			with_failures write "$file" 'follow 2' 'unfollow 2'
			# A process can be followed only once, and kstack_sleep is to follow this one.
			put 'unfollow 2' "$file"
			;;
		kstack_sleep)
			with_failures write "$file" all off
			with_failures write "$file" 'follow 2' off
			;;
		kstack_record) with_failures record "$file" "filter $CHAIN_PROBE" ;;
		sleep | stacktrace) with_failures write "$file" 0 off ;;
		*) with_failures write "$file" 0 0 ;;
		esac
	done
}

# The module allocates to keep the function names of another module that is unloaded.
losing_a_module() {
	load_fixture fixture_one
	put 0 stack_max_size
	everything_on '*_probe *_deep'
	put 0 stack_warn_size
	with_failures unload "$FIXTURES/fixture_one.ko" fixture_one
	rows stack_trace_top >/dev/null
}

cd / || exit
dmesg -n 3
check "at load" loading
cd "$TRACER" || exit
check "the tables are filled" fill_tables
check "in each read" reading
check "in each write" writing
check "when another module goes" losing_a_module
check_afterwards
finish
