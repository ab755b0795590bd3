// SPDX-License-Identifier: GPL-2.0

#include <linux/stacktrace.h>
#include <linux/uaccess.h>
#include <asm/irq_regs.h>
#include <asm/cpufeature.h>
#include <asm/memory.h>
#include <asm/ptrace.h>

/* The bits above these are set in every address of the kernel's text. */
const size_t RST_VA_BITS_MIN = VA_BITS_MIN;

const size_t RST_REGS_SIZE = sizeof(struct pt_regs);
const size_t RST_REGS_FRAME_POINTER = offsetof(struct pt_regs, regs[29]);
const size_t RST_REGS_LINK = offsetof(struct pt_regs, regs[30]);
const size_t RST_REGS_SP = offsetof(struct pt_regs, sp);
const size_t RST_REGS_PC = offsetof(struct pt_regs, pc);
const size_t RST_REGS_RECORD = offsetof(struct pt_regs, stackframe);

void rst_trampoline(void);
void rst_trampoline_far(void);
void rst_trampoline_cached(void);
void rst_trampoline_cached_far(void);
void rst_trampoline_marked(void);
void rst_trampoline_marked_far(void);

unsigned long rst_trampoline_address(size_t kind)
{
	/* Without an ops for each call site, ftrace cannot move a site to another trampoline. */
	if (!IS_ENABLED(CONFIG_DYNAMIC_FTRACE_WITH_CALL_OPS))
		return 0;
	if (kind == BY_MARKS)
		return (unsigned long)rst_trampoline_marked;
	return (unsigned long)(kind == BY_CACHE ? rst_trampoline_cached : rst_trampoline);
}

/* Returns the entry for ftrace_caller, to which sites beyond a branch's reach go. */
unsigned long rst_far_trampoline_address(size_t kind)
{
	if (kind == BY_MARKS)
		return (unsigned long)rst_trampoline_marked_far;
	return (unsigned long)(kind == BY_CACHE ? rst_trampoline_cached_far : rst_trampoline_far);
}

/* With priority masking, the kernel does not take DAIF for the state of the interrupts. */
bool rst_trampoline_masked_interrupts(unsigned long daif)
{
	return !(daif & PSR_I_BIT) && !system_uses_irq_prio_masking();
}

/* Returns -EFAULT if @address is not mapped. Unlike copy_from_kernel_nofault(), it is not traced. */
long rst_read_instruction(unsigned long address)
{
	__le32 instruction;

	if (!IS_ALIGNED(address, sizeof(instruction)) || address < PAGE_OFFSET)
		return -EFAULT;

	pagefault_disable();
	__get_kernel_nofault(&instruction, address, __le32, fault);
	pagefault_enable();
	return le32_to_cpu(instruction);
fault:
	pagefault_enable();
	return -EFAULT;
}

/* Returns 0 if @address is not mapped. */
unsigned long rst_read_word(unsigned long address)
{
	unsigned long word;

	return get_kernel_nofault(word, (unsigned long *)address) ? 0 : word;
}

/* The link register of the code that the running interrupt stopped at @address, or 0. */
unsigned long rst_interrupted_link(unsigned long address)
{
	struct pt_regs *regs = in_hardirq() ? get_irq_regs() : NULL;

	return regs && regs->pc == address ? regs->regs[30] : 0;
}
