// SPDX-License-Identifier: GPL-2.0

#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#ifdef CONFIG_PROC_PID_SLEEP
#include <linux/proc_sleep.h>

/* If the text does not fit, seq_file asks for it again with a larger buffer. */
void rst_seq_write(struct seq_file *m, const void *text, size_t length)
{
	seq_write(m, text, length);
}
#endif

void *rst_proc_create(const char *name, umode_t mode, const struct proc_ops *ops, void *data)
{
	return proc_create_data(name, mode, NULL, ops, data);
}

void rst_proc_remove(void *entry)
{
	proc_remove(entry);
}

void *rst_proc_data(const struct inode *inode)
{
	return pde_data(inode);
}
