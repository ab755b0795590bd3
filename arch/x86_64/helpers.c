// SPDX-License-Identifier: GPL-2.0

#include <linux/ftrace.h>
#include <linux/rethook.h>
#include <linux/uaccess.h>
#include <asm/cpufeature.h>
#include <asm/nospec-branch.h>
#include <asm/switch_to.h>
#include <asm/unwind.h>

const size_t RST_CALL_SIZE = MCOUNT_INSN_SIZE;
const size_t RST_FUNCTION_ALIGNMENT = CONFIG_FUNCTION_ALIGNMENT;
const size_t RST_RETPOLINE_THUNK_SIZE = RETPOLINE_THUNK_SIZE;
const size_t RST_SWITCH_FRAME_SIZE = sizeof(struct inactive_task_frame);
const size_t RST_SYSTEM_CALL_POSITION = THREAD_SIZE - TOP_OF_KERNEL_STACK_PADDING -
					sizeof(struct pt_regs) + offsetof(struct pt_regs, orig_ax);

/* Asking for the frame's address gives this function a frame record, whatever the configuration. */
noinline void rst_with_frame_record(void (*function)(void *data, unsigned long record), void *data)
{
	function(data, (unsigned long)__builtin_frame_address(0));
	/* A tail call would take the record away. */
	barrier();
}

void rst_trampoline(void);
void rst_trampoline_accounting(void);
void rst_trampoline_cached(void);
void rst_trampoline_cached_accounting(void);
void rst_trampoline_marked(void);
void rst_trampoline_marked_accounting(void);

unsigned long rst_trampoline_address(size_t kind)
{
	/* Without the mitigation, the accounting is a NOP that need not be run. */
	bool accounts = cpu_feature_enabled(X86_FEATURE_CALL_DEPTH);

	if (kind == BY_MARKS)
		return (unsigned long)(accounts ? rst_trampoline_marked_accounting :
						  rst_trampoline_marked);
	if (kind == BY_CACHE)
		return (unsigned long)(accounts ? rst_trampoline_cached_accounting :
						  rst_trampoline_cached);
	return (unsigned long)(accounts ? rst_trampoline_accounting : rst_trampoline);
}

bool rst_trampoline_masked_interrupts(unsigned long flags)
{
	return flags & X86_EFLAGS_IF && !cpu_feature_enabled(X86_FEATURE_XENPV);
}

/* Returns a negative error if @address is not mapped. */
int rst_read_code_byte(unsigned long address)
{
	u8 byte;

	return get_kernel_nofault(byte, (u8 *)address) ?: byte;
}

bool rst_read_code(u8 *buffer, unsigned long address, size_t size)
{
	return !copy_from_kernel_nofault(buffer, (void *)address, size);
}

size_t rst_print_symbol(char *buffer, size_t size, unsigned long address)
{
	return scnprintf(buffer, size, "%pS", (void *)address);
}

bool rst_user_mode(struct pt_regs *regs)
{
	return user_mode(regs);
}

/* The list of rethooks links the llist members, so offsets count from that member. */
#define RETHOOK_OFFSET(member) \
	(offsetof(struct rethook_node, member) - offsetof(struct rethook_node, llist))

const size_t RST_RETHOOK_NEXT = RETHOOK_OFFSET(llist.next);
const size_t RST_RETHOOK_SLOT = RETHOOK_OFFSET(frame);
const size_t RST_RETHOOK_ADDRESS = RETHOOK_OFFSET(ret_addr);

unsigned long rst_newest_rethook(struct task_struct *task)
{
#ifdef CONFIG_RETHOOK
	return (unsigned long)READ_ONCE(task->rethooks.first);
#else
	return 0;
#endif
}

#ifdef CONFIG_FUNCTION_GRAPH_TRACER
const size_t RST_GRAPH_ENTRY_SIZE = sizeof(struct ftrace_ret_stack);
const size_t RST_GRAPH_SLOT = offsetof(struct ftrace_ret_stack, retp);
const size_t RST_GRAPH_ADDRESS = offsetof(struct ftrace_ret_stack, ret);
#else
const size_t RST_GRAPH_ENTRY_SIZE = sizeof(long), RST_GRAPH_SLOT = 0, RST_GRAPH_ADDRESS = 0;
#endif

struct rst_graph_stack {
	unsigned long start, end;
};

/* Returns the part of function_graph's ret_stack that is in use. */
struct rst_graph_stack rst_graph_stack(struct task_struct *task)
{
#ifdef CONFIG_FUNCTION_GRAPH_TRACER
	unsigned long start = (unsigned long)READ_ONCE(task->ret_stack);
	int words = READ_ONCE(task->curr_ret_stack);

	if (start && words > 0)
		return (struct rst_graph_stack){ start, start + words * sizeof(long) };
#endif
	return (struct rst_graph_stack){};
}

/* @first starts an array that has one thunk for each of the 16 registers. */
#define IN_THUNKS(address, first) ((address) - (unsigned long)(first) < 16 * RETPOLINE_THUNK_SIZE)

bool rst_is_in_retpoline(unsigned long address)
{
#ifdef CONFIG_MITIGATION_CALL_DEPTH_TRACKING
	if (IN_THUNKS(address, __x86_indirect_call_thunk_rax) ||
	    IN_THUNKS(address, __x86_indirect_jump_thunk_rax))
		return true;
#endif
#ifdef CONFIG_MITIGATION_RETPOLINE
	if (IN_THUNKS(address, __x86_indirect_thunk_rax))
		return true;
#endif
	return false;
}

#ifdef CONFIG_UNWINDER_FRAME_POINTER
/* The bytes that entry code keeps at the top of a task's stack. */
const size_t RST_ENTRY_SIZE = TOP_OF_KERNEL_STACK_PADDING + sizeof(struct pt_regs);
#endif
