#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# kstack report on the console of a kernel whose stack overflows while nothing is traced.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

host_kstack() {
	"$ROOT/scripts/cargo" run --locked --quiet --release --manifest-path "$ROOT/tools/kstack/Cargo.toml" -- "$@"
}

# The fixture first runs three turns, and notes its own stack pointer in each.
overflow() {
	local size outermost turns append=''
	# Without CONFIG_DEBUG_BUGVERBOSE, arm64 prints a backtrace only if asked for every CPU's.
	[[ $KERNEL_ARCH != arm64 ]] || append=panic_print=64
	boot 125 "${GUEST_FILES[@]}" --append "$append" --out out -- sh -ec 'insmod fixture_stack.ko; cp fixture_stack.ko /out
		cd /sys/kernel/debug; echo turns 3 >fixture_stack; cat fixture_stack >/out/noted; echo overflow 16 >fixture_stack'
	size=$(awk 'NR == 1 { first = $1 } NR == 2 { print first - $1 }' out/noted)
	outermost=$(awk 'END { print $1 }' out/noted)
	host_kstack report stderr --vmlinux "$BUILD/vmlinux" --module out/fixture_stack.ko >table
	sed 's/^/# /' table

	expect_match 'The task stack of [0-9]+ bytes overflowed in recurse_forever' table
	expect_match "a cycle of this function, [0-9]+ times: $size bytes a turn" table
	expect_match "^ *[0-9]+ +$size +recurse_forever\\+0x[0-9a-f]+ \\[fixture_stack\\]" table
	! has_config DEBUG_INFO || expect_match 'recurse_forever.* fixture_stack\.c:[0-9]+ +frame 240$' table
	# The random offset, which is drawn anew, can hold four turns. The last turn may not be whole.
	turns=$((($(sed -n 's/^The task stack of \([0-9]*\).*/\1/p' table) - outermost) / size))
	expect_between "$(sed -n 's/.*this function, \([0-9]*\) times.*/\1/p' table)" $((turns - 5)) $((turns + 5))
	# Only the shift, the random offset and the registers at the stack's top are in no frame.
	expect_between "$(awk '$NF == "[unknown]" { bytes = $(NF - 1) } END { print bytes + 0 }' table)" 16 1500
}

only_on default stock arm64
check "an overflow's oops gets the recursion's true frame, and its rows add up" overflow
finish
