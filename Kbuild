# SPDX-License-Identifier: GPL-2.0

# $(call rst-since,6,12,19) is y from that release on.
rst-since = $(shell test $$((($(VERSION) * 1000 + $(PATCHLEVEL)) * 1000 + $(or $(SUBLEVEL),0))) \
	-ge $$((($(1) * 1000 + $(2)) * 1000 + $(or $(3),0))) && echo y)

ifdef KBUILD_EXTMOD
CONFIG_RUST_STACK_TRACER := m
CONFIG_RUST_STACK_TRACER_SLEEP := y

# Out of tree there is no Kconfig to hold the kernel to these. `make clean` reads no configuration.
ifdef CONFIG_CC_VERSION_TEXT
# These stable releases were the first with KBox and the kernel's own FFI types.
ifeq ($(if $(call rst-since,6,13),$(call rst-since,6,13,5),$(call rst-since,6,12,19)),)
$(error rust_stack_tracer needs Linux 6.12.19, 6.13.5 or later, and this is $(VERSION).$(PATCHLEVEL).$(SUBLEVEL))
endif
rst-needed := RUST MODULES DEBUG_FS PROC_FS SYSCTL KALLSYMS STACKTRACE FUNCTION_TRACER \
	DYNAMIC_FTRACE DYNAMIC_FTRACE_WITH_ARGS TRACEPOINTS GLOB IRQ_WORK
rst-missing := $(foreach option,$(rst-needed),$(if $(CONFIG_$(option)),,CONFIG_$(option)))
ifneq ($(strip $(rst-missing)),)
$(error rust_stack_tracer needs a kernel built with $(strip $(rst-missing)))
endif
ifeq ($(CONFIG_X86_64)$(CONFIG_ARM64),)
$(error rust_stack_tracer needs CONFIG_X86_64 or CONFIG_ARM64: it knows no other frame layout)
endif
ifdef CONFIG_UNWINDER_GUESS
$(error rust_stack_tracer needs CONFIG_UNWINDER_ORC or CONFIG_UNWINDER_FRAME_POINTER)
endif
ifeq ($(wildcard $(objtree)/rust/libkernel.rmeta),)
$(error rust_stack_tracer needs the kernel's Rust metadata (rust/*.rmeta), which $(abspath $(objtree)) \
	lacks. Ubuntu has it in linux-lib-rust-$(KERNELRELEASE). On Debian, 'make install' regenerates it. \
	In your own tree, run 'make modules_prepare')
endif
endif
endif

rst-arch := $(if $(CONFIG_ARM64),arm64,x86_64)

obj-$(CONFIG_RUST_STACK_TRACER) += rust_stack_tracer.o
rust_stack_tracer-y := stack_tracer.o kapi/helpers/helpers.o arch/helpers.o arch/$(rst-arch)/trampoline.o

# The hook calls the helpers, so they must not call the hook.
ccflags-remove-y += $(CC_FLAGS_FTRACE)
KCOV_INSTRUMENT := n
KCSAN_SANITIZE := n

ccflags-y += -I$(src)
asflags-y += -I$(obj)
# Only Rust calls the helpers, through the declarations that bindgen makes of them.
ccflags-y += -Wno-missing-prototypes -Wno-missing-declarations

# The kernel's own --cfg and macro would not follow the command line of an out-of-tree build.
ifeq ($(CONFIG_RUST_STACK_TRACER_SLEEP),y)
rustflags-y += --cfg with_sleep
ccflags-y += -DRST_WITH_SLEEP
endif

# Where the kernel crate differs between releases.
ifdef CONFIG_CC_VERSION_TEXT
rustflags-$(call rst-since,6,15) += --cfg has_pin_init_crate
rustflags-$(call rst-since,6,17) += --cfg has_user_ptr_type
rustflags-$(call rst-since,6,18) += --cfg has_aref_module
endif

# libbpf-tools overflow a buffer on a name of over 255 bytes in /proc/kallsyms, and Rust's generics
# make such names. The limit leaves room for objtool's prefix, and the number keeps them distinct.
cmd_rst_shorten_symbols = $(NM) --defined-only $@ | \
	$(AWK) 'length($$3) > 240 { print $$3, substr($$3, 1, 230) "." NR }' >$(dot-target).names; \
	[ ! -s $(dot-target).names ] || $(OBJCOPY) --redefine-syms=$(dot-target).names $@; \
	rm $(dot-target).names

# if_changed_rule runs rule_NAME, and compares cmd_NAME with the command that it saved.
cmd_rst_crate = $(cmd_rustc_o_rs)
define rule_rst_crate
	$(rule_rustc_o_rs)
	$(call cmd,rst_shorten_symbols)
endef

# A module cannot contain an object of its own name, so the crate root gets its own rule.
$(obj)/stack_tracer.o: export RST_KAPI_BINDINGS = $(abspath $(obj)/kapi_generated.rs)
$(obj)/stack_tracer.o: export RST_ARCH_BINDINGS = $(abspath $(obj)/arch_generated.rs)
$(obj)/stack_tracer.o: $(src)/rust_stack_tracer.rs $(obj)/kapi_generated.rs $(obj)/arch_generated.rs FORCE
	+$(call if_changed_rule,rst_crate)

# bindgen parses with libclang, which needs none of gcc's code generation options.
rst-bindgen-flags = $(if $(CONFIG_CC_IS_CLANG),$(filter-out $(CC_FLAGS_LTO) -fstack-usage,$(c_flags)), \
	$(filter-out -f% -m% --param% asan-%,$(c_flags)) -funsigned-char -fshort-wchar -fms-extensions \
	--target=$(if $(CONFIG_ARM64),aarch64,x86_64)-linux-gnu)

quiet_cmd_rst_bindgen = BINDGEN $@
      cmd_rst_bindgen = $(BINDGEN) $< $(shell grep -Ev '^\#|^$$' $(word 2,$^)) \
	--rust-target 1.68 --use-core --ctypes-prefix ffi --no-layout-tests --no-debug '.*' \
	--no-doc-comments --no-recursive-allowlist --formatter none \
	-o $@ -- $(rst-bindgen-flags) -w -fno-builtin -D__BINDGEN__

$(obj)/kapi_generated.rs: $(src)/kapi/helpers/helpers.c $(src)/kapi/bindgen_parameters FORCE
	$(call if_changed_dep,rst_bindgen)

$(obj)/arch_generated.rs: $(src)/arch/helpers.c $(src)/arch/bindgen_parameters FORCE
	$(call if_changed_dep,rst_bindgen)

$(obj)/offsets_generated.h: $(obj)/arch/offsets.s FORCE
	$(call filechk,offsets,RUST_STACK_TRACER_OFFSETS_H)

$(obj)/arch/$(rst-arch)/trampoline.o: $(obj)/offsets_generated.h

targets += kapi_generated.rs arch_generated.rs offsets_generated.h arch/offsets.s
