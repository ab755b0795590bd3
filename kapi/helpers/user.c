// SPDX-License-Identifier: GPL-2.0
/* The user-space stacks of tasks, and the files that their code is mapped from. */

#include <linux/file.h>
#include <linux/fs.h>
#include <linux/highmem.h>
#include <linux/mm.h>
#include <linux/mount.h>
#include <linux/ptrace.h>
#include <linux/sched/mm.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <asm/syscall.h>
#include <asm/unistd.h>

#ifdef CONFIG_ARM64
#include <asm/pointer_auth.h>
#define is_native(regs)		(!compat_user_mode(regs))
#define plain_address(address)	ptrauth_strip_user_insn_pac(address)
#define first_argument(regs)	((regs)->orig_x0)
#else
#define is_native(regs)		user_64bit_mode(regs)
#define plain_address(address)	(address)
#define first_argument(regs)	((regs)->di)
#endif

/* Where a task entered the kernel. */
struct rst_user_entry {
	u64 ip, sp, fp;
	/* The address of the futex that it waits on, or 0. */
	u64 futex;
	/* Tells its address space from earlier and later ones. */
	u64 space;
	/* The start of its program's code. */
	u64 program;
};

/* @task is the running one or cannot run, and RCU is held. */
bool rst_user_entry(struct task_struct *task, struct rst_user_entry *entry)
{
	struct pt_regs *regs = task_pt_regs(task);
	int call;

	/* During an exec, the registers may be those of another address space. */
	if (task->flags & (PF_KTHREAD | PF_USER_WORKER) || !task->mm || task->in_execve)
		return false;

	call = is_native(regs) ? syscall_get_nr(task, regs) : -1;
	*entry = (struct rst_user_entry){
		.ip = instruction_pointer(regs),
		.sp = user_stack_pointer(regs),
		/* The frames of a 32-bit task are not followed. */
		.fp = is_native(regs) ? frame_pointer(regs) : 1,
		.futex = call == __NR_futex || call == __NR_futex_wait ? first_argument(regs) : 0,
		.space = (unsigned long)task->mm ^ (task->self_exec_id << 48) ^
			 READ_ONCE(task->group_leader)->start_time,
		.program = task->mm->start_code,
	};
	return true;
}

/* Reads a word of @mm, if its page is present. The caller holds the mmap lock. */
static bool read_remote(struct mm_struct *mm, unsigned long address, u64 *word)
{
	struct page *page;

	if (!vma_lookup(mm, address) ||
	    get_user_pages_remote(mm, address, 1, FOLL_NOFAULT, &page, NULL) != 1)
		return false;
	memcpy_from_page((char *)word, page, offset_in_page(address), sizeof(*word));
	put_page(page);
	return true;
}

static __always_inline bool read_user(struct mm_struct *mm, unsigned long address, u64 *word)
{
	return mm ? read_remote(mm, address, word) : !get_user(*word, (u64 __user *)address);
}

/* Follows the frame records. Returns how many addresses it stored, and leaves fp 0 at their end. */
static __always_inline size_t walk_user(struct mm_struct *mm, struct rst_user_entry *entry,
					u64 *addresses, size_t size)
{
	u64 lowest = entry->sp, fp = entry->fp, next, address;
	size_t count = 0;

	if (size)
		addresses[count++] = entry->ip;
	while (count < size && fp >= lowest && IS_ALIGNED(fp, sizeof(fp)) &&
	       read_user(mm, fp, &next) && read_user(mm, fp + sizeof(fp), &address)) {
		addresses[count++] = plain_address(address);
		lowest = fp + 2 * sizeof(fp);
		fp = next;
	}
	entry->fp = fp;
	return count;
}

size_t rst_walk_own_user_stack(struct rst_user_entry *entry, u64 *addresses, size_t size)
{
	size_t count;

	pagefault_disable();
	count = walk_user(NULL, entry, addresses, size);
	pagefault_enable();
	return count;
}

/* The mmap lock is only tried, because its holder may be the task that is stuck. */
size_t rst_walk_user_stack(void *mm, struct rst_user_entry *entry, u64 *addresses, size_t size)
{
	size_t count;

	if (!mmap_read_trylock(mm))
		return walk_user(mm, entry, addresses, min_t(size_t, size, 1));
	count = walk_user(mm, entry, addresses, size);
	mmap_read_unlock(mm);
	return count;
}

void *rst_get_own_mm(void)
{
	if (current->mm)
		mmget(current->mm);
	return current->mm;
}

void *rst_get_task_mm(struct task_struct *task)
{
	return get_task_mm(task);
}

void rst_put_mm(void *mm)
{
	/* The last user waits for the process's I/O, and our callers hold locks. */
	mmput_async(mm);
}

/* A struct path that holds its references, and what tells that file's contents from others. */
struct rst_mapped_file {
	void *mount, *dentry;
	u64 identity[4];
};

/*
 * Returns 0 if there is code at @address, and fills @file and @offset if that is a regular file's.
 * Otherwise returns -ENOEXEC, or -EBUSY if the mappings are being changed.
 */
int rst_find_code(void *mm, unsigned long address, struct rst_mapped_file *file, u64 *offset)
{
	struct vm_area_struct *vma;
	int error;

	if (!mmap_read_trylock(mm))
		return -EBUSY;
	vma = vma_lookup(mm, address);
	error = vma && vma->vm_flags & VM_EXEC ? 0 : -ENOEXEC;
	if (!error && vma->vm_file && S_ISREG(file_inode(vma->vm_file)->i_mode)) {
		const struct path *path = file_user_path(vma->vm_file);
		struct inode *inode = file_inode(vma->vm_file);
		struct timespec64 changed = inode_get_ctime(inode);

		path_get(path);
		*file = (struct rst_mapped_file){
			path->mnt, path->dentry,
			{ (u64)inode->i_sb->s_dev << 32 | inode->i_generation, inode->i_ino,
			  timespec64_to_ns(&changed), i_size_read(inode) },
		};
		*offset = address - vma->vm_start + ((u64)vma->vm_pgoff << PAGE_SHIFT);
	}
	mmap_read_unlock(mm);
	return error;
}

void rst_put_mapped_file(const struct rst_mapped_file *file)
{
	path_put(&(struct path){ .mnt = file->mount, .dentry = file->dentry });
}

/* Opens @file for the caller to read, if it may. Returns the descriptor or an error. */
int rst_open_mapped_file(const struct rst_mapped_file *file)
{
	struct path path = { .mnt = file->mount, .dentry = file->dentry };
	int fd = inode_permission(mnt_idmap(path.mnt), d_inode(path.dentry), MAY_READ);
	struct file *opened;

	if (fd < 0)
		return fd;
	opened = dentry_open(&path, O_RDONLY | O_LARGEFILE | O_NONBLOCK, current_cred());
	if (IS_ERR(opened))
		return PTR_ERR(opened);
	fd = get_unused_fd_flags(O_CLOEXEC);
	if (fd < 0)
		fput(opened);
	else
		fd_install(fd, opened);
	return fd;
}
