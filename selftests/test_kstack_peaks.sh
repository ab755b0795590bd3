#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# What a recording sees beyond a task's traced calls, against the stack pointers that fixtures note.
# shellcheck source=selftests/lib/recording.sh
. "$(dirname "$0")/lib/recording.sh"

# The compiler may keep a few words below an array, or call memset() for it.
expect_peak() { expect_between "$1" "$2" $(($2 + 32)); }

exited_thread() {
	exits 1 kstack record --limit 6k -- sh -c "sh -c 'echo \$\$ >pid; echo leaf >$CHAINS'; true"
	expect_peak "$(first measured kstack.json)" "$(noted_depth)"
	expect_equal "$(used task)" $(($(first measured kstack.json) + RANDOM_OFFSET))
	expect_match "^Peak of the task stack: $(used task) bytes, sh \\($(cat pid)\\)" stdout
	local peak
	peak=$(used task)
	exits 1 kstack headroom kstack.json --module "$FIXTURES/fixture_stack.ko" --limit 6k \
		--name run_leaf --exclude large_leaf
	expect_match "a stack reached $peak bytes" stderr
	exits 0 kstack report kstack.json --module "$FIXTURES/fixture_stack.ko"
	sed -n '/^SIZE  INFERRED LOCATION/,/^$/p' stdout >inferred
	expect_match '^[79]0[0-9][0-9]  large_leaf' inferred
	expect_match ' run_leaf\+' inferred
}

lifetime_peak() { awk -v tid="$1" '$1 == tid { print $2 }' "$TRACER/stack_usage"; }

old_thread() {
	local pid before
	mkfifo go went
	sh -c "echo depth 14000 >$CHAINS; echo >went; read -r _ <go; echo leaf >$CHAINS; echo >went; exec sleep 600" &
	pid=$!
	read -r _ <went
	before=$(lifetime_peak "$pid")
	expect_between "$before" 14000 14100
	exits 0 kstack record --limit 12k -- sh -c 'echo >go; read -r _ <went'
	expect_peak "$(first measured kstack.json)" "$(noted_depth)"
	expect_equal "$(first tid kstack.json) $(lifetime_peak "$pid")" "$pid $before"
	kill "$pid"
	exits 0 kstack record --limit 6k -- true
}

rust_frame() {
	local module="$FIXTURES/fixture_rust.ko"
	exits 1 kstack record --limit 6k -- sh -c "insmod $module; rmmod fixture_rust"
	expect_between "$(first measured kstack.json)" 7000 $((STACK_SIZE * 5 / 8))
	exits 0 kstack report kstack.json --module "$module"
	# KASAN's memset() is deeper still, and without the vmlinux its frame has no size to step over.
	has_config KASAN || expect_match '^7[0-2][0-9][0-9]  fixture_rust::large_rust_frame' stdout
}

interrupt_leaf() {
	exits 1 kstack record --limit 6k -- sh -c "echo irq_leaf >$CHAINS"
	expect_peak "$(used interrupt)" "$(noted_depth)"
	expect_match '^Peak of the interrupt stack: [0-9]+ bytes, CPU [0-9]' stdout
}

interrupt_tables() {
	exits 0 kstack record -- sh -c "echo irq_large_frame 19 >$CHAINS; cat $CHAINS >deepest
		echo irq_large_frame 12 >$CHAINS; cat $CHAINS >other"
	# The hook's own frames are on that stack too, and are not in its peak.
	expect_between "$(used interrupt)" "$(noted_depth deepest)" $(($(noted_depth deepest) + 8 + SANITIZER_FRAMES))
	expect_match "^ *$(noted_depth other)  interrupt .* large_frame_12 " stdout
	grep -A 3 '"function": "clean_inner"' kstack.json | grep -A 1 '"stack": "interrupt"' >entry
	expect_match '"depth": [78][0-9]{3}' entry
}

# large_frame_N is called through a pointer, and each of them calls clean_inner().
calls() {
	exits 0 kstack record -- sh -c "echo large_frame 19 >$CHAINS; echo large_frame 2 >$CHAINS"
	sed -n '/^    "clean_inner /,/^    \]/p; /^    "large_frame_2 /,/^    \]/p' kstack.json >sites
	expect_equal "$(grep -o '"[a-z_0-9]*+' sites | tr -d '"+' | sort | xargs)" \
		'large_frame_19 large_frame_2 run_large_frame'
}

# The deepest chain comes first, so that the call cache has seen each later one's last call deeper.
runners_up() {
	exits 0 kstack record -- sh -c "for number in 19 18 17 16 15 14 13 12 11 10; do
		echo offset_large_frame \$number >$CHAINS; done"
	expect_equal "$(values function kstack.json | grep '^large_frame_' | first_lines 10 | xargs)" \
		"$(seq 19 -1 10 | sed 's/^/large_frame_/' | xargs)"
}

# One site calls clean_inner() three times, well above the maximum, and deepest in the middle.
deepest_entry() {
	local entry push=8
	has_config X86_64 || push=0
	exits 0 kstack record -- sh -c "echo depth $((STACK_SIZE - 2500)) >$CHAINS; echo clean >$CHAINS
		echo same 0 >$CHAINS; cat $CHAINS >noted; echo clean >$CHAINS"
	entry=$(awk -v push="$push" '$2 == "clean_middle" { print $1 + push }' noted)
	sed -n '/^  "functions"/,$p' kstack.json | grep -A 2 '"function": "clean_inner"' >found
	expect_between "$(first depth found)" "$entry" $((entry + RANDOM_OFFSET))
}

largest_offset() {
	local largest
	largest=$(for _ in $(seq 800); do put clean "$CHAINS" && read -r depth _ <"$CHAINS" && echo "$depth"; done |
		sort -n | tail -n 1)
	for _ in 1 2 3; do
		exits 0 kstack record -- sh -c "echo clean >$CHAINS"
		expect_equal "$(first depth kstack.json) $(used task)" "$largest $largest"
		expect_match "^ *[0-9]+ +$RANDOM_OFFSET  \\[random_offset\\]" stdout
		grep -A 1 '\[random_offset\]' stdout | sed -n 2p >>outer
	done
	expect_equal "$(sort -u outer | wc -l)" 1
}

own_frames() {
	local limit=4096
	# There an interrupt first saves the registers, and starts its handler, on the task's stack.
	has_config !ARM64 || limit=5120
	# Each of some 30 frames then has a record.
	has_config !UNWINDER_FRAME_POINTER || limit=$((limit + 256))
	set -- kstack record --sleeps --limit "$((limit + RANDOM_OFFSET))" -- true
	# A preemption may land on top of the deepest chain, but hardly twice.
	"$@" >stdout 2>stderr || exits 0 "$@"
	has_config RUST_STACK_TRACER || exits 0 kstack check --limit 1024 \
		"$(find "/lib/modules/$(uname -r)/" -name 'rust_stack_tracer.ko*')"
}

check "a frame that calls nothing counts and is named, in a thread that has exited" exited_thread
check "an old thread's higher peak from before hides nothing, and stays in stack_usage" old_thread
check "so does a Rust frame, in a module that has gone" rust_frame
check "an interrupt stack has a peak" interrupt_leaf
check "and runners-up and functions" interrupt_tables
check "each call site is kept with its callee, also through a pointer" calls
check "runners-up within a quarter of the maximum are all found" runners_up
check "a function's deepest entry is exact far above the maximum" deepest_entry
check_if RANDOMIZE_KSTACK_OFFSET_DEFAULT "each run gives the depth at the largest random offset" largest_offset
check_if '!KASAN' "the module's own frames are small" own_frames
finish
