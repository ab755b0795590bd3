# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds kstack, and lays out its files.

# shellcheck source=scripts/toolchain.sh disable=SC2153
. "$ROOT/scripts/toolchain.sh"
# shellcheck source=scripts/rustc.sh
. "$ROOT/scripts/rustc.sh"

MANIFEST=$ROOT/tools/kstack/Cargo.toml
BASH_COMPLETION=share/bash-completion/completions/kstack
FISH_COMPLETION=share/fish/vendor_completions.d/kstack.fish
ZSH_COMPLETION=share/zsh/site-functions/_kstack
WATCH_UNIT=lib/systemd/system/kstack-watch.service
ALERT_RULES=share/kstack/kstack-alerts.yml

manifest_value() { sed -n "s/^$1 = \"\\(.*\\)\"\$/\\1/p" "$MANIFEST"; }

# try_cargo DIRECTORY [VARIABLE=VALUE]: sets CARGO to a command, if the tools there are new enough.
try_cargo() {
	local version
	[[ -x $1/cargo ]] && version=$(env "${@:2}" "$1/rustc" --version | cut -d ' ' -f 2) &&
		printf '%s\n' "$(manifest_value rust-version)" "$version" | sort -CV &&
		CARGO=(env "${@:2}" "RUSTC=$1/rustc" "$1/cargo")
}

find_cargo() {
	local compiler
	# RUSTC names the kernel's compiler, which may be too old for kstack.
	while read -r compiler; do
		try_cargo "$(dirname "$compiler")" && return
	done < <(RUSTC='' rust_compilers)
	# Installing Debian's newer rustc would remove the one that its kernel needs.
	if has_apt && [[ -n $(apt-cache show cargo-web 2>/dev/null) ]]; then
		private_package cargo cargo-web rustc-web libstd-rust-web-dev
		try_cargo "$TOOLS/cargo/usr/bin" "LD_LIBRARY_PATH=$(private_libraries cargo)" && return
	fi
	die "kstack needs cargo and rustc $(manifest_value rust-version) or later. Install them for $(id -un)," \
		"or build kstack yourself and name the binary with KSTACK=path."
}

# Sets CARGO, unless the user has named a binary.
check_kstack() {
	if [[ -z ${KSTACK:-} ]]; then
		find_cargo
	elif [[ $("$KSTACK" --version 2>/dev/null) != kstack* ]]; then
		die "KSTACK=$KSTACK is not a kstack that runs here"
	fi
}

# stage_kstack DIRECTORY: builds kstack, and fills DIRECTORY as a prefix such as /usr.
stage_kstack() {
	local binary=${KSTACK:-$CARGO_TARGET_DIR/release/kstack} item
	[[ -n ${KSTACK:-} ]] ||
		step "Building kstack" install-kstack "${CARGO[@]}" build --locked --release --manifest-path "$MANIFEST"
	install -D "$(command -v "$binary")" "$1/bin/kstack"
	"$binary" man --dir "$1/share/man/man1"
	for item in "bash:$BASH_COMPLETION" "fish:$FISH_COMPLETION" "zsh:$ZSH_COMPLETION"; do
		mkdir -p "$1/$(dirname "${item#*:}")"
		"$binary" completions "${item%:*}" >"$1/${item#*:}"
	done
	install -D -m 644 "$ROOT/packaging/${WATCH_UNIT##*/}" "$1/$WATCH_UNIT"
	install -D -m 644 "$ROOT/packaging/${ALERT_RULES##*/}" "$1/$ALERT_RULES"
}
