# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds Kbuild directories for the selected kernel. They are built from a copy in the cache,
# because Kbuild writes beside the sources and each kernel needs objects of its own.

# build_copy_of DIRECTORY: where DIRECTORY is built.
build_copy_of() { echo "$CACHE/kernels/$KERNEL_ID/modules/$(realpath "$1" | digest)"; }

kbuild_sources() {
	(cd "$1" && find -L . \( -name '.*' ! -name . -o -name target -o -name '*.o' -o -name '*.ko' \
		-o -name '*.mod' -o -name '*.mod.c' -o -name '*.su' -o -name modules.order \
		-o -name Module.symvers \) -prune -o -type f -printf '%P\n' | LC_ALL=C sort)
}

# update_copy DIRECTORY COPY FILES [MAKE_ARGUMENT...]: FILES holds one relative path a line.
# KBUILD_GOAL may name something to make other than the modules.
update_copy() {
	local directory=$1 copy=$2 files=$3 key
	shift 3
	key=$({
		cat "$BUILD/built"
		echo "$* ${TRACER_BUILD:+$(cat "$TRACER_BUILD/Module.symvers")}"
		(cd "$directory" && xargs -d '\n' sha256sum -- <<<"$files")
	} | digest)
	is_current "$copy.built" "$key" && return

	mkdir -p "$copy"
	rm -f "$copy.built"
	# A source file that is gone must not live on in the copy, nor a module built from it.
	[[ ! -f $copy.files ]] || (cd "$copy" && grep -vxFf <(echo "$files") "$copy.files" |
		xargs -r -d '\n' rm -f --) || true
	find "$copy" -name '*.ko' -delete
	echo "$files" >"$copy.files"
	rsync --copy-links --perms --checksum --files-from="$copy.files" "$directory/" "$copy/"

	local log=module-$KERNEL_ID-${copy##*/}
	step "Building the modules in ${directory##*/}/ for the $KERNEL kernel" "$log" \
		kernel_make -s "M=$copy" "$@" "${KBUILD_GOAL:-modules}"
	if grep -qE '\bwarning\b' "$CACHE/logs/$log.log"; then
		grep -vE '^(make|  [A-Z]+ )' "$CACHE/logs/$log.log" >&2
		[[ -z ${WARNINGS_FAIL:-} ]] || die "building ${directory##*/} gave warnings"
	fi
	echo "$key" >"$copy.built"
}

build_locked() {
	locked "module-$KERNEL_ID-${2##*/}" with_source_held update_copy "$@"
}

# Sets TRACER_BUILD to the directory of rust_stack_tracer.ko, unless the tracer is built in.
ensure_tracer() {
	TRACER_BUILD=
	[[ $BUILT_IN == no ]] || return 0
	local copy
	copy=$(build_copy_of "$ROOT")
	build_locked "$ROOT" "$copy" "$("$ROOT/scripts/module-files")"
	TRACER_BUILD=$copy
}

# ensure_module DIRECTORY: builds someone's modules, which may call stacktrace_record().
ensure_module() {
	local directory
	directory=$(realpath "$1")
	build_locked "$directory" "$(build_copy_of "$directory")" "$(kbuild_sources "$directory")" \
		"KCPPFLAGS=-I${TRACER_BUILD:-$SOURCE/kernel/trace/rust_stack_tracer}/include" \
		${TRACER_BUILD:+"KBUILD_EXTRA_SYMBOLS=$TRACER_BUILD/Module.symvers"}
}
