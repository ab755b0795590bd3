#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# Real drivers on a distribution's kernel. Each row is compared with the frame in the binary.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"
# shellcheck source=qemu/lib/devices.sh
. "$ROOT/qemu/lib/devices.sh"

only_on debian
share_directory
PARTS=(storage usb tunnels suspend)

# The runners-up are taken every two seconds, since the deepest chains would push out the rest.
# A whole suspend can fall between their reading and their reset, so it gets no reset.
trace() {
	prepare_devices
	# shellcheck disable=SC2016 # For the guest's shell.
	boot 0 "${DEVICES[@]}" --memory 384 --timeout 3600 --out out -- sh -ec '
		cd /sys/kernel/debug/rust_stack_tracer
		echo 1000 >stack_floor
		echo 1 >enabled
		grep -c "tramp: rst_trampoline" /sys/kernel/tracing/enabled_functions >/out/fast
		for part; do
			for file in stack_trace_top stack_max_size stack_max_size_irq; do echo 0 >$file; done
			(device-workload "$part"; echo $? >/tmp/status) &
			while kill -0 $! 2>/dev/null; do
				sleep 2
				cat stack_trace_top stack_trace stack_trace_irq >>"/out/$part"
				[ "$part" = suspend ] || echo 0 >stack_trace_top
			done
			[ "$(cat /tmp/status)" = 0 ]
		done
		cat stats >/out/stats
		wc -l </sys/kernel/tracing/enabled_functions >/out/traced
		cut -d " " -f 1 /proc/modules >/out/modules' sh "${PARTS[@]}"
	note "$(cat out/fast) functions call the trampoline"
	expect_between "$(cat out/fast)" 30000 "$(cat out/traced)"
}

reaches_the_drivers() {
	local module
	for module in overlay xfs dm_crypt; do expect_match "\\[$module\\]" out/storage; done
	expect_match ' (shrink_node|try_to_free_pages)\+' out/storage
	expect_match '\[(usbcore|usb_storage|xhci_hcd|scsi_mod)\]' out/usb
	for module in vxlan ip_gre ipip; do expect_match "\\[$module\\]" out/tunnels; done
	expect_match ' pm_suspend' out/suspend
}

whole_chains() {
	(cd out && cat "${PARTS[@]}") >tables
	awk -f "$ROOT/selftests/lib/table.awk" tables >rows
	expect_no_match 'unknown|   0x' tables
	expect_match '^unwind_failed 0$' out/stats
}

frames_of_the_binaries() {
	local modules
	need python3:python3
	ensure_kstack
	ensure_debian_vmlinux
	ensure_kernel_modules
	mapfile -t modules < <(sed 's|[-_]|[-_]|g; s|.*|/&\\.ko$|' out/modules | grep -f - <(find "$MODULE_DIRECTORY" -name '*.ko'))
	python3 "$ROOT/bench/kstack_rows.py" "$KSTACK" "$DEBIAN_VMLINUX" "${modules[@]}" \
		"$(build_copy_of "$ROOT")/rust_stack_tracer.ko" <tables >verdict || fail "$(cat verdict)"
	sed 's/^/note: /' verdict
}

check "XFS on dm-crypt on NVMe, a USB disk, tunnels and a suspend run under the tracer" trace
check "the chains reach those drivers" reaches_the_drivers
check "no chain has a row without a name" whole_chains
check "each row has the size of its function's frame in the binary" frames_of_the_binaries
finish
