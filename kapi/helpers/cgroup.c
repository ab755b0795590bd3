// SPDX-License-Identifier: GPL-2.0

#include <linux/cgroup.h>

/* Stores a reference to the cgroup of version 2 that @fd is the directory of. */
int rst_get_cgroup(int fd, void **cgroup)
{
#ifdef CONFIG_CGROUPS
	*cgroup = cgroup_get_from_fd(fd);
	return PTR_ERR_OR_ZERO(*cgroup);
#else
	return -EBADF;
#endif
}

void rst_put_cgroup(void *cgroup)
{
#ifdef CONFIG_CGROUPS
	cgroup_put(cgroup);
#endif
}

bool rst_task_is_under_cgroup(struct task_struct *task, void *cgroup)
{
	guard(rcu)();
	return task_under_cgroup_hierarchy(task, cgroup);
}
