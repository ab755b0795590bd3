# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Debian's newest packaged kernel, and the tools that built it.
#
# A module must be built by the kernel's own rustc, which a host of another release lacks. So the
# packages are unpacked into a root directory in the cache, and make runs in there.

DEBIAN_TOOLS=(base-files bash dash coreutils diffutils findutils grep sed mawk tar gzip xz-utils dpkg
	make gcc libc6-dev bc bison flex perl-base libelf-dev libssl-dev pahole
	rustc rust-src rust-clippy rustfmt bindgen libclang-dev)

# shellcheck disable=SC2034 # For the other files here.
select_debian_kernel() {
	KERNEL_CACHE=$CACHE/kernels/debian
	DEBIAN_ROOT=$KERNEL_CACHE/root
	BUILD=$KERNEL_CACHE/build
	IMAGE=$KERNEL_CACHE/vmlinuz
	SOURCE=$CACHE/sources/debian
}

# Debian's headers name their compiler, so make needs no variables.
debian_make_variables() { :; }

in_debian_root() {
	bwrap --bind "$DEBIAN_ROOT" / --dev /dev --proc /proc --tmpfs /tmp --bind "$CACHE" "$CACHE" \
		--bind "$ROOT" "$ROOT" --chdir / --die-with-parent --clearenv --setenv PATH /usr/bin:/usr/sbin \
		--setenv HOME /tmp --setenv JOBS "$JOBS" "$@"
}

# newest_debian_release: such as 7.3.8+deb13-amd64.
newest_debian_release() {
	private_apt "$NEXT_SUITE" apt-cache depends "linux-headers-amd64/$NEXT_SUITE" |
		sed -n 's/.*Depends: linux-headers-\([0-9].*\)/\1/p'
}

fetch_debian_root() {
	local release version series image
	private_apt "$NEXT_SUITE" apt-get update || return
	release=$(newest_debian_release)
	[[ -n $release ]] || { echo "$NEXT_SUITE has no linux-headers-amd64" && return 1; }
	version=$(private_apt "$NEXT_SUITE" apt-cache show "linux-headers-$release" | sed -n '/^Version: /{s///p;q}')
	series=$(grep -oE '^[0-9]+\.[0-9]+' <<<"$release")

	unpack_packages "$NEXT_SUITE" "$KERNEL_CACHE/packages" \
		"linux-"{binary,modules,base}"-$release" "linux-source-$series=$version" || return
	image=$(find "$KERNEL_CACHE/packages" -type f -name 'vmlinuz*')
	ln -sf "$image" "$IMAGE"
	unpack_with_dependencies "$NEXT_SUITE" "$DEBIAN_ROOT" "${DEBIAN_TOOLS[@]}" "linux-headers-$release" || return
	# Installing the packages would make these links.
	ln -s mawk "$DEBIAN_ROOT/usr/bin/awk"
	ln -s gcc "$DEBIAN_ROOT/usr/bin/cc"
	echo "$release" >"$KERNEL_CACHE/release"
}

debian_source_archive() { echo "$KERNEL_CACHE"/packages/usr/src/linux-source-*.tar.xz; }

update_debian_kernel() {
	[[ ! -f $KERNEL_CACHE/built ]] || return 0
	[[ -f $KERNEL_CACHE/release ]] || step "Fetching Debian's kernel and its tools" debian-root fetch_debian_root
	rm -rf "$BUILD" "$BUILD".*
	step "Compiling the Rust metadata that Debian's headers lack (minutes, once)" debian-metadata \
		in_debian_root "$ROOT/scripts/rust-metadata" "/usr/src/linux-headers-$(<"$KERNEL_CACHE/release")" \
		"$(debian_source_archive)" "$BUILD"
	# Links into the headers resolve only inside the root, and the host has to read these two.
	local headers
	headers=$DEBIAN_ROOT/usr/src/linux-headers-$(<"$KERNEL_CACHE/release")
	ln -sf "$headers/.config" "$headers/include" "$BUILD/"
	cp "$KERNEL_CACHE/release" "$KERNEL_CACHE/built"
}

ensure_debian_kernel() {
	has_apt || die "there is no apt here, which fetching Debian's kernel needs"
	! is_cross || die "Debian's kernel can be run only on an x86-64 host, where its compilers run"
	need bwrap:bubblewrap
	locked kernel-debian update_debian_kernel
}

# Sets DEBIAN_VMLINUX to the image with symbols. Its package is over a gigabyte, so it has a lock of its
# own, for which no guest waits.
ensure_debian_vmlinux() {
	DEBIAN_VMLINUX=$KERNEL_CACHE/vmlinux
	locked debian-vmlinux update_debian_vmlinux
}

update_debian_vmlinux() {
	[[ -f $DEBIAN_VMLINUX ]] || step "Fetching the symbols of Debian's kernel" debian-vmlinux fetch_debian_vmlinux
}

fetch_debian_vmlinux() {
	local downloads=$KERNEL_CACHE/downloads
	mkdir -p "$downloads"
	(cd "$downloads" && private_apt "$NEXT_SUITE" apt-get download "linux-image-$(kernel_release)-dbg") || return
	tar -xO --occurrence=1 --wildcards './usr/lib/debug/lib/modules/*/vmlinux' \
		< <(dpkg-deb --fsys-tarfile "$downloads"/*.deb) >"$downloads/vmlinux" || return
	mv "$downloads/vmlinux" "$DEBIAN_VMLINUX"
	rm -r "$downloads"
}
