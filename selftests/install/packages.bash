# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The tests of `make deb`.

# Unpacks the headers of Debian 13's own kernel, which has no Rust, and sets OLD_RELEASE.
add_kernel_without_rust() {
	OLD_RELEASE=$(in_root apt-cache depends "linux-headers-amd64/$SUITE" |
		sed -n 's/.*Depends: linux-headers-\([0-9].*\)/\1/p')
	in_root sh -ec "cd /tmp; apt-get download linux-headers-$OLD_RELEASE; dpkg-deb -x linux-headers-*.deb /"
}

packages_build() {
	# The runner builds kstack with the same compiler, so that build is reused.
	setup_rust
	make -C "$ROOT" deb "OUT=$TARGET/packages"
	dpkg-deb -x "$TARGET"/packages/kstack_*.deb unpacked
	zcat unpacked/usr/share/man/man1/kstack-record.1.gz >page
	expect_match '^\.TH .*record' page
	expect_match 'complete -F _kstack .* kstack$' unpacked/usr/share/bash-completion/completions/kstack
	expect_match '^#compdef kstack' unpacked/usr/share/zsh/vendor-completions/_kstack
	expect_match '^complete -c kstack' unpacked/usr/share/fish/vendor_completions.d/kstack.fish
	expect_match '^ExecStart=kstack watch' unpacked/usr/lib/systemd/system/kstack-watch.service
	expect_match 'alert: ' unpacked/usr/share/kstack/kstack-alerts.yml
	expect_match '^=+ inferno .*CDDL' unpacked/usr/share/doc/kstack/copyright
	expect_match 'COMMON DEVELOPMENT AND DISTRIBUTION LICENSE' unpacked/usr/share/doc/kstack/copyright
}

packages_install() {
	exits 0 sh -c "${APT_INSTALL[*]} /packages/*.deb || { cat /var/lib/dkms/*/*/build/make.log; exit 1; }"
	exits 0 dkms status
	expect_equal "$(sed 's/^[^ ]* //' output)" "$RELEASE, x86_64: installed"
	exits 0 modinfo -k "$RELEASE" -F signer rust_stack_tracer
	expect_match DKMS output
}

skips_kernel_without_rust() {
	exits 0 dkms autoinstall -k "$OLD_RELEASE"
	expect_match BUILD_EXCLUSIVE output
}

packages_load() {
	exits 0 "${APT_INSTALL[@]}" virtme-ng qemu-system-x86 busybox-static udev iproute2 systemd
	records_in_guest "/lib/modules/$RELEASE/updates/dkms/rust_stack_tracer.ko.xz"
}

service_runs() {
	local arguments=(init=/usr/lib/systemd/systemd systemd.run=/checkout/selftests/install/service
		systemd.run_{success,failure}_action=poweroff-force systemd.mask=systemd-udev-trigger.service)
	# virtme-ng's own init does not run, so it has no status to pass on.
	in_guest 255 --rw --append "${arguments[*]}" --exec true
	cp "$TARGET/results/service" output
	expect_match 'kstack: loaded the module' output
	expect_match '^Result=success$' output
	expect_match '^NRestarts=0$' output
	expect_match '^kstack_stack_max_bytes\{stack="task"\} [1-9][0-9]{3}$' output
	expect_match 'kstack: The task stack used .* See /var/lib/kstack/' output
	expect_match '^Deepest task stack' output
}

packages_purge() {
	# The tests of `make install` reuse the metadata, which takes minutes to compile.
	cp -al "$TARGET/var/cache/rust_stack_tracer" "$TARGET/saved-cache"
	exits 0 dpkg --purge kstack rust-stack-tracer-dkms
	exits 0 find /usr /var/cache /var/lib/dkms -name 'rust_stack_tracer*' -o -name kstack
	expect_empty cat output
	expect_no_match rust_stack_tracer "$TARGET/lib/modules/$RELEASE/modules.dep"
	mv "$TARGET/saved-cache" "$TARGET/var/cache/rust_stack_tracer"
}

test_packages() {
	add_kernel_without_rust >&2
	check "kstack's package has its manual, its completions, its unit and its crates' notices" packages_build
	check "the packages install in a clean root, where DKMS builds and signs the module" packages_install
	check "DKMS skips a kernel without Rust" skips_kernel_without_rust
	check "under virtme-ng, the packaged kstack loads the module and traces Python" packages_load
	check "under systemd, the unit traces, steps aside, logs and writes its metrics" service_runs
	check "purging the packages leaves nothing of them" packages_purge
}
