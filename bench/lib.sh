# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# For the benchmarks that count a guest's instructions.

# shellcheck source=qemu/lib/all.sh
. "$(dirname "${BASH_SOURCE[0]}")/../qemu/lib/all.sh"
# shellcheck source=selftests/lib/guest_files.bash
. "$ROOT/selftests/lib/guest_files.bash"

# Leaves so little memory that the workload has to reclaim. A root on tmpfs would be swapped out too, and
# compressing a chance part of its programs would move a run by 15%.
add_memory_pressure() {
	local memory=192
	[[ $ORIGIN == source ]] || memory=320
	GUEST_FILES+=(--memory "$memory" --append rootfstype=ramfs)
}

# measure NAME KERNELS [SETUP]: runs guest/NAME on each kernel, or on those of $KERNEL, and makes a
# table of its output with NAME.awk. SETUP may add to GUEST_FILES.
measure() {
	local kernel
	for kernel in ${KERNEL:-$2}; do
		(measure_on "$kernel" "$1" "${3:-true}")
		echo
	done
}

measure_on() {
	local figures
	select_kernel "$1"
	setup_toolchain
	prepare_guest_files
	"$3"
	figures=$("$ROOT/qemu/run" "${GUEST_FILES[@]}" --icount --cpus 1 --timeout 6000 \
		--file "$ROOT/bench/guest/$2" --file "$ROOT/bench/guest/costs.sh" -- "./$2" </dev/null)
	awk -v kernel="$KERNEL" -v x86="$([[ $KERNEL_ARCH != x86_64 ]] || echo 1)" \
		-f "$ROOT/bench/$2.awk" <<<"$figures"
}
