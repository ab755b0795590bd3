#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# qemu/run, as a user meets it. The failing cases also show that the other tests can fail.
# shellcheck source=selftests/boots/common.bash
. "$(dirname "$0")/common.bash"

only_on default

command_and_files() {
	mkdir 'my driver'
	echo 'obj-m := hello.o' >'my driver/Kbuild'
	printf '#include <linux/module.h>\nMODULE_DESCRIPTION("x");\nMODULE_LICENSE("GPL");\n' >'my driver/hello.c'
	cp "$(command -v sha224sum)" dynamic
	cat >'my test' <<-'SCRIPT'
		#!/bin/sh
		printf '[%s]' "$@"
		echo to stderr >/dev/stderr
		./dynamic </dev/null >/out/sum
		{ nproc; cut -d ' ' -f 1 /proc/modules; ls hello.ko; ls /sys/class/net; } >/out/facts
		head -c 300000 /bin/busybox | tee /out/binary | sha256sum >/out/binary.sum
		sleep 600 &
		exit 42
	SCRIPT
	chmod +x 'my test'
	# shellcheck disable=SC2016 # It must arrive as text.
	boot 42 --cpus 3 --module 'my driver' --file dynamic --file 'my test' --out 'o u t' -- \
		'./my test' "it's" '$(reboot)' '' $'a\nb'
	expect_equal "$(cat stdout)" $'[it\'s][$(reboot)][][a\nb]'
	expect_match '^to stderr' stderr
	expect_equal "$(cat 'o u t/sum')" "$(sha224sum </dev/null)"
	expect_equal "$(xargs <'o u t/facts')" '3 rust_stack_tracer hello.ko'
	expect_equal "$(sha256sum <'o u t/binary')" "$(cat 'o u t/binary.sum')"
	expect_equal "$(echo 'my driver'/*)" 'my driver/Kbuild my driver/hello.c'
}

time_out() { boot 124 --timeout 3 -- sleep 600; }

silence() {
	boot 125 --no-load -- sh -c '! grep . /proc/modules && reboot -f'
	expect_match 'stopped without a result' stderr
}

hidden_warning() {
	mkdir warner
	echo 'obj-m := warner.o' >warner/Kbuild
	cat >warner/warner.c <<-'SOURCE'
		#include <linux/module.h>
		static int start(void) { WARN_ON(1); return 0; }
		module_init(start);
		MODULE_DESCRIPTION("x");
		MODULE_LICENSE("GPL");
	SOURCE
	boot 125 --module warner -- insmod warner.ko
	expect_match 'the kernel reported: WARNING' stderr
	boot 125 --module warner -- sh -c 'dmesg -n 1; insmod warner.ko'
	expect_match 'tainted by an error' stderr
}

broken_module() {
	mkdir broken
	echo 'obj-m := broken.o' >broken/Kbuild
	echo 'not C' >broken/broken.c
	boot 125 --module broken -- true
	expect_match 'broken.c:1' stderr
}

# refuses MESSAGE ARGUMENT...
refuses() {
	local message=$1
	shift
	boot 125 "$@"
	expect_match "$message" stderr
}

bad_arguments() {
	refuses "no kernel 'nope'" --kernel nope
	refuses 'from 1 to 8' --cpus 0
	refuses 'needs a value' --memory
	refuses "cannot read 'missing'" --file missing
	refuses 'no Kbuild file' --module .
	refuses 'goes after --' true
	KERNEL_SRC=. refuses 'not a Linux source tree' --build-dir
}

without_apt() {
	local program
	mkdir path
	for program in dirname realpath nproc flock sha256sum cut make; do
		ln -s "$(command -v "$program")" path/
	done
	expect_error 'flex (Debian: flex)' env PATH="$PWD/path" "$BASH" "$ROOT/qemu/run" --build-dir
}

check "arguments, files, modules, output and status pass through unchanged" command_and_files
check "a time-out is 124" time_out
check "a guest that stops without a word is 125" silence
check "a WARN is 125, even with the console silenced" hidden_warning
check "a module that does not compile is 125, with the compiler's message" broken_module
check "bad arguments are named" bad_arguments
check "without apt, what is missing is listed" without_apt
finish
