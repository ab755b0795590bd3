#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# kstack doctor, and the advice of the other commands. boots/lockdown.sh has the rest.
# shellcheck source=selftests/lib/kstack.sh
. "$(dirname "$0")/lib/kstack.sh"

# The C tracer stands in for the module.
WITHOUT_MODULE=1
has_config !STACK_TRACER || WITHOUT_MODULE=0

healthy() {
	local name
	exits 0 kstack doctor
	for name in root module debugfs tracefs 'no lockdown' record sleep 'latency softirq'; do
		expect_match "^$name +ok\$" stdout
	done
	expect_match "^stack guard page +$(has_config VMAP_STACK && echo ok || echo missing)" stdout
	if has_config PREEMPT_TRACER; then
		expect_match '^latency preemptoff +ok' stdout
	else
		expect_match '^latency preemptoff +partial .*timers.*CONFIG_PREEMPT_TRACER' stdout
	fi
}

# advises ADVICE PREFIX...: doctor gives ADVICE, and `kstack sleep` fails with it.
advises() {
	local advice="$1"
	shift
	"$@" 'kstack doctor' >doctor 2>&1 || true
	expect_match "^record +(missing|partial) .*$advice" doctor
	exits 2 "$@" 'kstack sleep -- true'
	expect_match "$advice" stderr
}

not_root() {
	advises 'not root; run kstack with sudo' su nobody -c
	exits 1 su nobody -c 'kstack doctor'
	expect_error 'not root' su nobody -c 'kstack record -- true'
	expect_error 'not root' su nobody -c 'kstack latency softirq -- true'
}

no_debugfs() {
	umount /sys/kernel/debug
	defer 'mount -t debugfs debugfs /sys/kernel/debug'
	exits 0 kstack doctor
	expect_match '^debugfs +missing .*mount -t debugfs debugfs /sys/kernel/debug' stdout
	expect_equal "$(grep -cE '^(record|sleep) +ok' stdout)" 2
}

no_module() {
	rmmod rust_stack_tracer
	advises 'not installed for this kernel' uninstalled sh -c
	exits "$WITHOUT_MODULE" uninstalled kstack doctor
}

no_guard_page() {
	local config=/proc/config.gz pack=gzip
	[ -e "$config" ] || config=/boot/config-$(uname -r) pack=cat
	grep -v VMAP_STACK=y /tmp/kernel.config | $pack >config
	exits 0 with_file config "$config" kstack doctor
	expect_match '^stack guard page +missing .*CONFIG_VMAP_STACK' stdout
}

check "on a healthy kernel it agrees with the configuration" healthy
check "a configuration without a guard page is pointed out" no_guard_page
check "an ordinary user is told to use sudo" not_root
check "without debugfs it gives the mount command, and record and sleep still work" no_debugfs
check_if '!RUST_STACK_TRACER' "without the module it says that none is installed" no_module
finish
