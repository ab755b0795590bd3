# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Configures and builds the guest kernels.

KERNELS="default stock debug arm64 next gcc rt"

# select_kernel NAME: sets the variables that describe a kernel.
select_kernel() {
	KERNEL=$1 KERNEL_ARCH=x86_64 RELEASE=6.12 PATCHED=yes COMPILER=clang BUILT_IN=no
	case $KERNEL in
	default) FRAGMENTS=(x86_64 patched default) ;;
	stock) FRAGMENTS=(x86_64 stock) PATCHED=no ;;
	debug) FRAGMENTS=(x86_64 patched debug) ;;
	arm64) FRAGMENTS=(patched arm64) KERNEL_ARCH=arm64 ;;
	next) FRAGMENTS=(x86_64 patched next) RELEASE=${NEXT_RELEASE:-newest} ;;
	gcc) FRAGMENTS=(x86_64 patched gcc) COMPILER=gcc BUILT_IN=yes ;;
	rt) FRAGMENTS=(x86_64 patched rt) ;;
	*) die "there is no kernel '$KERNEL'; choose one of: $KERNELS" ;;
	esac

	KERNEL_ID=$KERNEL
	if [[ -n ${KERNEL_SRC:-} ]]; then
		[[ -f $KERNEL_SRC/kernel/trace/Kconfig ]] ||
			die "KERNEL_SRC=$KERNEL_SRC is not a Linux source tree"
		RELEASE=own-$(realpath "$KERNEL_SRC" | digest)
	fi
	[[ $RELEASE == 6.12 || $RELEASE == newest ]] || KERNEL_ID+=-$RELEASE
	SOURCE=$CACHE/sources/$RELEASE
	[[ $PATCHED == no ]] || SOURCE+=-patched
	BUILD=$CACHE/kernels/$KERNEL_ID/build
	case $KERNEL_ARCH in
	x86_64) IMAGE=$BUILD/arch/x86/boot/bzImage ;;
	arm64) IMAGE=$BUILD/arch/arm64/boot/Image ;;
	esac
}

# The variables that every make in this kernel's build directory needs.
kernel_make_variables() {
	[[ $COMPILER == gcc ]] || echo "LLVM=$LLVM"
	printf '%s\n' "ARCH=$KERNEL_ARCH" "RUSTC=$RUST_BIN/rustc" "HOSTRUSTC=$RUST_BIN/rustc" \
		"RUSTDOC=$RUST_BIN/rustdoc" "RUSTFMT=$RUST_BIN/rustfmt" \
		"CLIPPY_DRIVER=$RUST_BIN/clippy-driver" "BINDGEN=$BINDGEN" \
		KBUILD_BUILD_USER=builder KBUILD_BUILD_HOST=guest
	# The compiler's own frame sizes, against which kstack is checked.
	echo KCFLAGS=-fstack-usage
	# KASAN and kmemleak unwind at every allocation, and checking that too slows a guest by half.
	[[ $KERNEL != debug ]] || echo KASAN_SANITIZE_unwind_orc.o=n
}

kernel_make() {
	local variables
	mapfile -t variables < <(kernel_make_variables)
	# An exported LLVM would have clang build the gcc kernel too.
	env -u LLVM make -C "$SOURCE" "O=$BUILD" -j"$JOBS" "${variables[@]}" "$@"
}

# The fragments as one list of options, in which a later fragment overrides an earlier one.
wanted_options() {
	(cd "$ROOT/qemu/config" && cat base.config "${FRAGMENTS[@]/%/.config}" ${KERNEL_CONFIG:+"$KERNEL_CONFIG"}) |
		awk 'match($0, /^(# )?CONFIG_[A-Za-z0-9_]+/) {
			name = substr($0, 1, RLENGTH); sub(/^# /, "", name); line[name] = $0
		} END { for (name in line) print line[name] }' | LC_ALL=C sort
}

configure_kernel() {
	local wanted=$BUILD/wanted.config missing
	{
		echo CONFIG_EXPERT=y
		echo CONFIG_DEBUG_KERNEL=y
		wanted_options
	} >"$wanted"
	kernel_make "KCONFIG_ALLCONFIG=$wanted" allnoconfig || return

	# Kconfig silently drops an option whose dependencies are not met. One that this release
	# does not have at all is no loss.
	missing=$(grep '^CONFIG_' "$wanted" | grep -vxFf "$BUILD/.config" | while read -r option; do
		name=${option%%=*}
		! grep -rqE --include='Kconfig*' "^(menu)?config ${name#CONFIG_}\$" "$SOURCE" || echo "$option"
	done)
	[[ -z $missing ]] || {
		echo "Kconfig refused these options: $missing"
		return 1
	}
}

compile_kernel() {
	local fixture=()
	if [[ $BUILT_IN == yes ]]; then
		rsync --recursive --checksum "$ROOT/selftests/built_in/" "$SOURCE/rst_fixture/" || return
		# Despite its name, this links a directory into vmlinux, and no Makefile has to change.
		fixture=(drivers-m=rst_fixture/)
	fi
	kernel_make "${fixture[@]}" "$(basename "$IMAGE")" modules_prepare || return
	# `make modules` would write this, but the runner builds no module in the tree.
	cp "$BUILD/vmlinux.symvers" "$BUILD/Module.symvers"
}

# Everything that the configuration depends on.
configuration_key() {
	{
		wanted_options
		kernel_make_variables
		cat "$SOURCE.unpacked"
		[[ $PATCHED == no ]] || cat "$SOURCE.patched"
		"$RUST_BIN/rustc" --version
		"$(if [[ $COMPILER == gcc ]]; then echo gcc; else llvm_tool clang; fi)" --version
	} | digest
}

# A change to the module rebuilds only a kernel that has it built in.
kernel_key() {
	configuration_key
	[[ $BUILT_IN == no ]] || { module_digest && cat "$ROOT"/selftests/built_in/* | digest; }
}

update_kernel() {
	local key
	key=$(kernel_key)
	is_current "$BUILD/built" "$key" && return
	mkdir -p "$BUILD"
	rm -f "$BUILD/built"

	# Unpacked files carry their release's times, so make cannot tell that they changed.
	if [[ -z ${KERNEL_SRC:-} ]] && ! cmp -s "$SOURCE.unpacked" "$BUILD/source-id"; then
		find "$BUILD" -mindepth 1 -delete
		cp "$SOURCE.unpacked" "$BUILD/source-id"
	fi
	[[ $BUILT_IN == no ]] || install_series

	if ! is_current "$BUILD/configured" "$(configuration_key)"; then
		rm -f "$BUILD/configured"
		step "Configuring the $KERNEL kernel" "configure-$KERNEL_ID" configure_kernel
		configuration_key >"$BUILD/configured"
	fi
	step "Building the $KERNEL kernel (minutes the first time; it resumes if interrupted)" \
		"kernel-$KERNEL_ID" compile_kernel
	echo "$key" >"$BUILD/built"
}

ensure_kernel() {
	locked "source-${SOURCE##*/}" update_source
	# The shared lock keeps the source as it is until the build is over.
	locked "kernel-$KERNEL_ID" with_source_held update_kernel
}
