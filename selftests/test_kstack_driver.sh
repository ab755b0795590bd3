#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Recordings of one driver's chains, and the gate on their growth.
# shellcheck source=selftests/lib/recording.sh
. "$(dirname "$0")/lib/recording.sh"

DRIVER=/sys/kernel/debug/fixture_driver
PARAMETERS=/sys/module/fixture_driver/parameters

# added FUNCTION: the ADDED of its row in the table of entry points.
added() { sed -n '/^Entry points/,$p' stdout | awk -v name="$1" '$NF ~ name { print $2; exit }'; }

only_its_chains() {
	load_fixture fixture_driver
	exits 0 kstack record --through driver_chosen -- sh -c "echo depth 12160 >$CHAINS; echo both 50 >$DRIVER"
	expect_equal "$(added driver_chosen)" "$(cat "$DRIVER")"
	expect_no_match 'driver_other|chain_probe' kstack.json
	expect_match '"function": "driver_leaf"' kstack.json
}

nested() {
	load_fixture fixture_driver
	exits 0 kstack record --through driver_outer --through driver_chosen -- sh -c \
		"echo both 1 >$DRIVER; cat $DRIVER >inner; for turn in 0 0 0 1; do echo nested \$turn >$DRIVER; done"
	expect_equal "$(added driver_chosen) $(added driver_outer)" "$(cat inner) $(cat "$DRIVER")"
}

after_page_fault() {
	load_fixture fixture_driver
	exits 0 kstack record --through driver_faulting -- sh -c \
		"for turn in 0 0 0 0 0 0 0 1; do echo fault \$turn >$DRIVER; done"
	expect_equal "$(added driver_faulting)" "$(cat "$DRIVER")"
}

deeper_entry() {
	load_fixture fixture_driver
	exits 0 kstack record --through driver_chosen -- sh -c \
		"for _ in \$(seq 100); do echo lower 0 >$DRIVER; done; echo lower 1 >$DRIVER"
	expect_equal "$(first function kstack.json)" driver_leaf
	expect_equal "$(sed '/^Entry points/,$d; /^By layer/,$d' stdout | grep -c ' driver_lower')" 2
}

from_load_to_unload() {
	local module="$FIXTURES/fixture_driver.ko"
	exits 0 kstack record --through fixture_driver --module "$module" -- sh -c \
		"insmod $module; echo both 1 >$DRIVER; rmmod fixture_driver"
	expect_match '^ +[0-9]+ +[0-9]+ +[0-9+]+ +(init_module|driver_fixture_init)$' stdout
	expect_between "$(added fixture_write)" 5500 6500
	expect_match '^ +[0-9]+ +driver_work +never ran$' stdout
	expect_match '^By layer: \[fixture_driver\] [56][0-9]{3},' stdout
	expect_no_match '"function": "0x' kstack.json
}

rust_module() {
	exits 0 kstack record --through fixture_rust_calls -- insmod "$FIXTURES/fixture_rust_calls.ko"
	expect_match ' 30[0-9][0-9] +fixture_rust_calls::allocate_below_large_frame' stdout
	# The first row has added most. A tail call decides which function that is.
	expect_between "$(added '_large_frame|init')" 3000 9000
	exits 1 kstack report kstack.json --limit 3000
}

is_waiting() { grep -q '^State:.D' "/proc/$waiter/status"; }

already_inside() {
	load_fixture fixture_driver
	defer "put 1 $PARAMETERS/release"
	put wait "$DRIVER" &
	waiter=$!
	eventually is_waiting
	exits 0 kstack record --through driver_wait -- sh -c "echo 1 >$PARAMETERS/release; cat $DRIVER"
	expect_between "$(added driver_wait)" 5500 5700
}

last_frame() {
	# An arm64 call leaves no address below a frame, so nothing says whose that peak is.
	exits "$([ "$(uname -m)" = aarch64 ] && echo 2 || echo 1)" \
		kstack record --through fixture_rust --limit 6k -- insmod "$FIXTURES/fixture_rust.ko"
	# x86's user copies take page faults, and have no frame record.
	has_config UNWINDER_FRAME_POINTER || expect_no_match 'unwound only in part' stdout
	load_fixture fixture_driver
	exits 2 kstack record --through fixture_driver --limit 11k -- sh -c "echo depth 12160 >$CHAINS; echo both 1 >$DRIVER"
	expect_match 'give its binary with --module' stderr
	exits 0 kstack report kstack.json --limit 11k --module "$FIXTURES/fixture_driver.ko"
}

filter_of_later_module() {
	local module="$FIXTURES/fixture_driver.ko"
	exits 0 kstack record --filter :mod:fixture_driver --filter '!driver_leaf:mod:fixture_driver' -- sh -c \
		"insmod $module; rmmod fixture_driver; insmod $module; echo both 1 >$DRIVER"
	expect_equal "$(first function kstack.json)" driver_shared
	expect_match '"function": "(init_module|driver_fixture_init)"' kstack.json
	expect_no_match '^    "(driver_leaf|vfs_write)' kstack.json
}

nothing_matches() {
	exits 2 kstack record --through no_such_module --limit 8k -- true
	expect_match 'No call through no_such_module' stdout
	expect_error 'give one word' kstack record --through a:b -- true
}

# growth [OPTION...]
growth() {
	local work="echo work 200 >$DRIVER"
	load_fixture fixture_driver
	exits 0 kstack record -o before.json "$@" -- sh -c "$work"
	exits 0 kstack record --baseline before.json --max-growth 256 -- sh -c "$work"
	put 1 "$PARAMETERS/patched"
	exits 1 kstack record --baseline before.json --max-growth 256 -- sh -c "$work"
	expect_match 'grew by .*driver_layer[12] \[fixture_driver\] \+7[4-9][0-9]' stderr
}

check "--through keeps a function's chains, although deeper ones make the same calls" only_its_chains
check "an entry point below another has its own bytes, and hides none of the other's" nested
check "--through keeps the calls that follow a page fault" after_page_fault
check "known calls below a deeper entry are a new maximum, whatever the random offset" deeper_entry
check "--through sees a module from its load, and lists the entry points that never ran" from_load_to_unload
check "--through follows a Rust module's calls" rust_module
check "--through sees a task that was inside before the recording" already_inside
check "--through passes no limit that a last frame may exceed" last_frame
check "--filter takes a module that is loaded later, and again" filter_of_later_module
check "a pattern that matches nothing passes no limit" nothing_matches
check "--baseline fails for new layers below an entry point" growth --through fixture_driver
check "and also in a recording of the whole system" growth
finish
