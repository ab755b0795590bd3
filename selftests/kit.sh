# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Gathers what tests, benchmarks and stress runs need in a guest. Needs qemu/lib/all.sh.

build_programs() {
	local source program
	mkdir -p "$PROGRAMS"
	for source in "$ROOT"/selftests/programs/*.c; do
		program=$PROGRAMS/$(basename "$source" .c)
		[[ $program -nt $source && -z $(find "${source%/*}" -name '*.h' -newer "$program") ]] && continue
		guest_cc "$source" -o "$program.new" || die "cannot build ${source#"$ROOT"/}"
		mv "$program.new" "$program"
	done
}

# Sets KIT to the arguments of qemu/run that put fixtures, programs and scripts in the guest.
prepare_kit() {
	local file
	PROGRAMS=$TOOLS/programs-$KERNEL_ARCH-$(digest <<<"$ROOT")
	locked "${PROGRAMS##*/}" build_programs
	KIT=(--kernel "$KERNEL" --module "$ROOT/selftests/fixtures")
	for file in "$ROOT"/selftests/programs/*.c; do
		KIT+=(--file "$PROGRAMS/$(basename "$file" .c)")
	done
	for file in "$ROOT"/selftests/{*.sh,*.awk,run-in-guest}; do
		[[ ! -f $file ]] || KIT+=(--file "$file")
	done
}
