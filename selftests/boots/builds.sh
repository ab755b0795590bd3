#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The ways to build the module for one's own kernel.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

only_on default next

# Makes `tree` out of those files of the unpatched kernel that the series touches.
small_tree() {
	local patch file
	rm -rf tree
	for file in Makefile $(sed -n 's|^+++ b/||p' "$SOURCE"/kernel/trace/rust_stack_tracer/patches/*); do
		install -D -m 644 "$SOURCE/$file" "tree/$file"
	done
	for patch in $(printf '%s\n' "$SOURCE"/kernel/trace/rust_stack_tracer/patches/* | tac); do
		patch -d tree -R -p1 -s --no-backup-if-mismatch <"$patch"
	done
}

fingerprint() { find tree -type f -printf '%p %s %T@\n' -o -printf '%p\n' | sort; }

install_tree() { make -s -C "$ROOT" install-tree "KERNEL_SRC=$PWD/${1:-tree}"; }

repeatable() {
	local before
	small_tree
	install_tree
	expect_equal "$(grep -c rust_stack_tracer/ tree/kernel/trace/Makefile)" 1
	cmp "$ROOT/stack_check.rs" tree/kernel/trace/rust_stack_tracer/stack_check.rs
	before=$(fingerprint)
	install_tree
	expect_equal "$(fingerprint)" "$before"
}

# Unlike install-tree, git allows no fuzz.
applies_with_git() {
	local file git=(git -C tree -c user.name=test -c user.email=test@example.org)
	export GIT_CONFIG_GLOBAL=/dev/null
	small_tree
	"${git[@]}" init -q
	"${git[@]}" add -A
	"${git[@]}" commit -qm Linux
	"${git[@]}" am "$ROOT"/patches/*.patch
	"${git[@]}" ls-files >files
	expect_match '^Documentation/trace/rust-stack-tracer.rst$' files
	while read -r file; do
		cmp "tree/$file" "$SOURCE/$file"
	done <files
}

# Installs a version with other sources and a longer series, as an earlier release has.
install_earlier_layout() {
	copy_checkout earlier
	mkdir -p earlier/gone/helpers
	touch earlier/{gone.rs,gone/{part.rs,bindgen_parameters,helpers/{part.c,part.h,part.S}},stack_check/gone.rs}
	# That version's list of sources also has the folder that is gone.
	echo 'find gone -type f' >>earlier/scripts/module-files
	cat >earlier/patches/0009-gone.patch <<-'EOF'
		--- /dev/null
		+++ b/kernel/gone/gone.c
		@@ -0,0 +1 @@
		+int gone;
		--- a/kernel/trace/Makefile
		+++ b/kernel/trace/Makefile
		@@ -1,0 +2 @@
		+obj-y += ../gone/gone.o
	EOF
	earlier/scripts/install-tree tree
	ls tree/kernel/gone/gone.c tree/kernel/trace/rust_stack_tracer/gone/helpers/part.S
}

# add_own_files FILE...: adds those to the module's folder, with build products and an empty folder.
add_own_files() (
	cd tree/kernel/trace/rust_stack_tracer
	mkdir empty
	touch stack_tracer.o .stack_tracer.o.cmd bindings_generated.rs offsets_generated.h \
		rust_stack_tracer.mod.c stack_check/notes.txt "$@"
)

# leaves_nothing_stale with_manifest|without_manifest OWN_FILE...
leaves_nothing_stale() {
	local manifest=$1
	shift
	small_tree
	install_tree
	add_own_files "$@"
	mv tree fresh

	small_tree
	install_earlier_layout
	[[ $manifest == with_manifest ]] || rm tree/kernel/trace/rust_stack_tracer/installed-files
	add_own_files "$@"
	install_tree
	diff -r fresh tree
}

all_or_nothing() {
	local before
	small_tree
	sed -i '/proc_pid_stack/d' tree/fs/proc/base.c
	before=$(fingerprint)
	expect_error 'nothing was changed' install_tree
	expect_equal "$(fingerprint)" "$before"
	expect_error 'not a Linux source tree' install_tree tree/fs
}

# loads FILE: that module works in a guest.
loads() {
	cp "$1" built.ko
	boot 0 --no-load --file built.ko -- sh -c 'insmod built.ko enabled=1 filter=vfs_read
		read -r _ </proc/uptime; cat /sys/kernel/tracing/stack_trace /proc/modules'
	expect_match '0\).* vfs_read\+' stdout
}

build_in_tree() {
	install_series
	kernel_make -s modules
}

in_tree() {
	locked "kernel-$KERNEL_ID" build_in_tree
	loads "$BUILD/kernel/trace/rust_stack_tracer/rust_stack_tracer.ko"
	expect_no_match 'out-of-tree' stderr
}

copy_checkout() {
	mkdir "$1"
	tar -C "$ROOT" --exclude=.git --exclude=target --exclude=./tools --exclude=./out -cf - . | tar -C "$1" -xf -
}

out_of_tree() {
	copy_checkout checkout
	make -s -C checkout "KDIR=$BUILD"
	touch built
	make -s -C checkout "KDIR=$BUILD"
	expect_empty find checkout -name '*.o' -newer built
	loads checkout/rust_stack_tracer.ko
}

kselftest_install() {
	local variables
	mapfile -t variables < <(kernel_make_variables | grep -v '^KCFLAGS')
	make -s -C checkout/selftests "${variables[@]}" "KDIR=$BUILD" "INSTALL_PATH=$PWD/installed" install
	ls installed/{test_exact.sh,lib/ktap.sh,lib/table.awk,poll_event,settings} installed/fixtures/fixture_stack.ko
	boot 0 --file installed -- installed/test_contexts.sh
}

missing_option() {
	expect_error CONFIG_DEBUG_FS make -s -C checkout "KDIR=$BUILD" CONFIG_DEBUG_FS=
	expect_error 'not a configured kernel' make -s -C checkout KDIR=/nonexistent
}

# A release's number is all that the build can see of it.
old_releases() {
	local release message='6.12.19, 6.13.5 or later'
	for release in 11.99 12.18 13.4; do
		expect_error "$message" make -s -C checkout "KDIR=$BUILD" "PATCHLEVEL=${release%.*}" "SUBLEVEL=${release#*.}"
		small_tree
		sed -i "s/^PATCHLEVEL = .*/PATCHLEVEL = ${release%.*}/; s/^SUBLEVEL = .*/SUBLEVEL = ${release#*.}/" tree/Makefile
		expect_error "$message" install_tree
	done
	for release in 12.19 13.5 14.0; do
		make -s -C checkout "KDIR=$BUILD" "PATCHLEVEL=${release%.*}" "SUBLEVEL=${release#*.}"
	done
}

no_rust_metadata() {
	mkdir headers
	find "$BUILD" -mindepth 1 -maxdepth 1 ! -name rust -exec ln -s -t headers {} +
	expect_error 'linux-lib-rust-' make -s -C checkout "KDIR=$PWD/headers" "LLVM=$LLVM"
}

# wrong_layout SED_SCRIPT: a change to our copy of ftrace's types stands in for a kernel that differs.
wrong_layout() {
	local file
	file=$(cd "$ROOT" && scripts/module-files | xargs grep -l 'unsigned long size_bits;')
	sed "$1" "$ROOT/$file" >"checkout/$file"
	make -s -C checkout "KDIR=$BUILD"
	cp checkout/rust_stack_tracer.ko wrong.ko
	boot 0 --no-load --file wrong.ko -- sh -c '! insmod wrong.ko && dmesg'
	expect_match 'filter layout that the module does not know' stdout
}

check "the series applies with git am" applies_with_git
only_on default
check "install-tree can be repeated, and then touches nothing" repeatable
check "install-tree removes an earlier layout, and no file of the user's" \
	leaves_nothing_stale with_manifest own.rs stack_check/own.c
check "and also one that has no manifest" leaves_nothing_stale without_manifest
check "install-tree changes nothing if a patch does not apply" all_or_nothing
check "CONFIG_RUST_STACK_TRACER=m builds a working module in the tree" with_build_directory in_tree
# The rest use the checkout that the next test builds.
share_directory
check "make KDIR=... builds a working module, and only once" out_of_tree
check "kselftest's lib.mk installs tests that run" kselftest_install
check "a kernel that lacks an option gets a message that names it" missing_option
check "releases without KBox or the kernel's FFI types are refused, and no others" old_releases
check "headers without Rust metadata get a message that says where it is" no_rust_metadata
check "a load is refused if ftrace's hash table has another layout" wrong_layout 's/^\tunsigned long size_bits;/& long more;/'
check "and if its entries have" wrong_layout 's/^\tstruct hlist_node hlist;/& long more;/'
finish
