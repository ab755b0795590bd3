# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds Kbuild directories for the selected kernel. They are built from a copy in the cache,
# because Kbuild writes beside the sources and each kernel needs objects of its own.

# The copies that ensure_module has built so far. Later modules may use their exports.
EARLIER_BUILDS=()

# build_copy_of DIRECTORY: where DIRECTORY is built. Siblings stay siblings, for #include "../x/x.h".
build_copy_of() {
	local path name
	path=$(realpath "$1")
	name=${path##*/}
	[[ $name =~ ^[A-Za-z0-9_-]+$ ]] || name=$(digest <<<"$name")
	echo "$KERNEL_CACHE/modules/$(digest <<<"${path%/*}")/$name"
}

kbuild_sources() {
	(cd "$1" && find -L . \( -name '.*' ! -name . -o -name target -o -name '*.o' -o -name '*.ko' \
		-o -name '*.mod' -o -name '*.mod.c' -o -name '*.su' -o -name modules.order \
		-o -name Module.symvers \) -prune -o -type f -printf '%P\n' | LC_ALL=C sort)
}

# make_copy DIRECTORY COPY [MAKE_ARGUMENT...]: messages name the files in DIRECTORY, not their copies.
make_copy() {
	local line
	kernel_make -s "M=$2" "${@:3}" "${KBUILD_GOAL:-modules}" 2>&1 |
		while IFS= read -r line; do printf '%s\n' "${line//"$2"/"$1"}"; done
	return "${PIPESTATUS[0]}"
}

# update_copy DIRECTORY COPY FILES [MAKE_ARGUMENT...]: FILES holds one relative path a line.
# KBUILD_GOAL may name something to make other than the modules.
update_copy() {
	local directory=$1 copy=$2 files=$3 key
	shift 3
	key=$({
		cat "$KERNEL_STAMP" "${EARLIER_BUILDS[@]/%/.built}"
		echo "$* ${TRACER_BUILD:+$(cat "$TRACER_BUILD/Module.symvers")}"
		(cd "$directory" && xargs -d '\n' sha256sum -- <<<"$files")
	} | digest)
	is_current "$copy.built" "$key" && return

	mkdir -p "$copy"
	rm -f "$copy.built"
	# A source file that is gone must not stay in the copy, and nor must a module built from it.
	[[ ! -f $copy.files ]] || (cd "$copy" && grep -vxFf <(echo "$files") "$copy.files" |
		xargs -r -d '\n' rm -f --) || true
	find "$copy" -name '*.ko' -delete
	echo "$files" >"$copy.files"
	rsync --copy-links --perms --checksum --files-from="$copy.files" "$directory/" "$copy/"

	local log
	log=module-$(digest <<<"$copy")
	step "Building the modules in ${directory##*/}/ for the $KERNEL kernel" "$log" \
		make_copy "$directory" "$copy" "$@"
	if grep -qE '\bwarning\b' "$CACHE/logs/$log.log"; then
		grep -vE '^(make|  [A-Z]+ )' "$CACHE/logs/$log.log" >&2
		[[ -z ${WARNINGS_FAIL:-} ]] || die "building ${directory##*/} gave warnings"
	fi
	[[ -s $copy/modules.order || -n ${KBUILD_GOAL:-} ]] ||
		die "'$directory' builds no module: it needs obj-m, or --module-arg CONFIG_NAME=m"
	echo "$key" >"$copy.built"
}

build_locked() {
	require_build_tools
	locked "module-$(digest <<<"$2")" with_source_held update_copy "$@"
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

# The options that turn on a directory from the kernel's tree, if none of them is on as a module.
options_to_build() {
	local makefile=$1/Kbuild options option
	[[ -f $makefile ]] || makefile=$1/Makefile
	! grep -qE '^\s*obj-m\b' "$makefile" || return 0
	# shellcheck disable=SC2016 # It is make's variable.
	options=$(sed -n 's/^\s*obj-$(CONFIG_\(\w*\)).*/\1/p' "$makefile" | sort -u)
	for option in $options; do
		! grep -qx "CONFIG_$option=m" "$BUILD/.config" || return 0
	done
	for option in $options; do
		has_option "$option" || [[ $option == *KUNIT* ]] || echo "CONFIG_$option=m"
	done
}

# option_macros VARIABLE=VALUE...: the compiler's flags that tell C of the options among them.
option_macros() {
	printf '%s\n' "$@" | sed -n 's/^\(CONFIG_\w*\)=m$/-D\1_MODULE/p; s/^\(CONFIG_\w*\)=y$/-D\1/p
		s/^\(CONFIG_\w*=[0-9][0-9a-fA-Fx]*\)$/-D\1/p' | xargs
}

# ensure_module DIRECTORY [VARIABLE=VALUE...]: builds someone's modules, which may call
# stacktrace_record().
ensure_module() {
	local directory copy paths options=() exporters=(${TRACER_BUILD:+"$TRACER_BUILD"} "${EARLIER_BUILDS[@]}")
	directory=$(realpath "$1")
	copy=$(build_copy_of "$directory")
	shift
	mapfile -t options < <(options_to_build "$directory" | grep -vFf <(printf '%s=\n' "${@%%=*}" | grep ..))
	# Where the user has chosen among a directory's modules, the others stay off.
	((${#options[@]} == $(options_to_build "$directory" | wc -l))) || options=()
	options+=("$@")
	# Debug information names the user's own files. The path passes through make and then a shell.
	printf -v paths %q "$copy=$directory"
	paths=${paths//$/$\$}
	build_locked "$directory" "$copy" "$(kbuild_sources "$directory")" \
		"KRUSTFLAGS=--remap-path-prefix=$paths" "${options[@]}" \
		"KCPPFLAGS=-I${TRACER_BUILD:-$SOURCE/kernel/trace/rust_stack_tracer}/include -fdebug-prefix-map=$paths $(option_macros "${options[@]}")" \
		"KBUILD_EXTRA_SYMBOLS=${exporters[*]/%//Module.symvers}"
	EARLIER_BUILDS+=("$copy")
}
