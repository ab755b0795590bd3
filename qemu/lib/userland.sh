# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The programs that run in a guest.

# Sets BUSYBOX to a static busybox for the guest.
ensure_busybox() {
	if has_apt; then
		# Installing busybox-static would remove the user's busybox.
		private_package busybox busybox-static
		BUSYBOX=$(find "$TOOLS/busybox" -type f -path '*/bin/busybox')
	else
		BUSYBOX=$(command -v busybox)
	fi
}

# Sets KSTACK to the command built for the guest, unless the user has named a binary.
ensure_kstack() {
	[[ -z ${KSTACK:-} ]] || return 0
	local key
	KSTACK=$TOOLS/kstack-$KERNEL_ARCH-$(digest <<<"$ROOT")
	key=$(cd "$ROOT/tools/kstack" && find Cargo.* src -type f | LC_ALL=C sort | xargs sha256sum | digest)
	is_current "$KSTACK.built" "$key" || locked kstack build_kstack "$key"
}

build_kstack() {
	is_current "$KSTACK.built" "$1" && return
	step "Building kstack" kstack \
		cargo build --locked --release --manifest-path "$ROOT/tools/kstack/Cargo.toml"
	mkdir -p "$TOOLS"
	install "$CARGO_TARGET_DIR/release/kstack" "$KSTACK.new"
	mv "$KSTACK.new" "$KSTACK"
	echo "$1" >"$KSTACK.built"
}

# guest_cc ARGUMENT...: compiles and links a static program for the guest.
guest_cc() { gcc -static -O2 -Wall -Wextra -Werror -pthread "$@"; }

# Sets EXT4_IMAGE to a compressed, empty file system. busybox cannot make one.
ensure_ext4_image() {
	EXT4_IMAGE=$TOOLS/ext4.img.gz
	[[ -f $EXT4_IMAGE ]] || locked ext4 make_ext4_image
}

make_ext4_image() {
	mkdir -p "$TOOLS"
	rm -f "$TOOLS/ext4.img"
	truncate -s 16M "$TOOLS/ext4.img"
	mke2fs -q -t ext4 -b 1024 -E lazy_itable_init=0,lazy_journal_init=0 "$TOOLS/ext4.img"
	gzip <"$TOOLS/ext4.img" >"$EXT4_IMAGE.new"
	rm "$TOOLS/ext4.img"
	mv "$EXT4_IMAGE.new" "$EXT4_IMAGE"
}
