// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/security.h>
#include <linux/sysctl.h>

#ifdef CONFIG_TRACE_MODULE_FILES
#include <linux/trace_module_file.h>
#endif

const __poll_t RST_POLL_READY = DEFAULT_POLLMASK;
const __poll_t RST_POLL_EVENT = EPOLLPRI | EPOLLERR;

struct module *rst_this_module(void)
{
	return THIS_MODULE;
}

bool rst_module_is_loading(void)
{
#ifdef MODULE
	return READ_ONCE(THIS_MODULE->state) == MODULE_STATE_COMING;
#else
	return false;
#endif
}

int rst_tracefs_locked_down(void)
{
	return security_locked_down(LOCKDOWN_TRACEFS);
}

bool rst_file_is_writable(struct file *file)
{
	return file->f_mode & FMODE_WRITE;
}

bool rst_file_truncates(struct file *file)
{
	return file->f_flags & O_TRUNC;
}

void rst_poll_wait(struct file *file, wait_queue_head_t *queue,
		   struct poll_table_struct *table)
{
	poll_wait(file, queue, table);
}

void rst_init_waitqueue(wait_queue_head_t *queue)
{
	init_waitqueue_head(queue);
}

void rst_wake_up_all(wait_queue_head_t *queue)
{
	wake_up_interruptible_all(queue);
}

struct dentry *rst_debugfs_create_file(const char *name, umode_t mode,
				       struct dentry *parent, void *data,
				       const struct file_operations *fops)
{
	return debugfs_create_file(name, mode, parent, data, fops);
}

struct ctl_table_header *rst_register_sysctl(const char *path,
					     struct ctl_table *table)
{
	return register_sysctl_sz(path, table, 1);
}

/* Reads or writes @value as proc_dointvec() does the data of @table. */
int rst_sysctl_int(const struct ctl_table *table, int *value, int write,
		   void *buffer, size_t *length, loff_t *position)
{
	struct ctl_table local = *table;

	local.data = value;
	return proc_dointvec(&local, write, buffer, length, position);
}
