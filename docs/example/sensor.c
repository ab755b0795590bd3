// SPDX-License-Identifier: GPL-2.0
/*
 * The driver of docs/guide.md. It has three faults on purpose: a large frame, a larger one that
 * only a rare command reaches, and a reader that waits for data with the device's lock held.
 */

#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/sort.h>
#include <linux/uaccess.h>
#include <linux/wait.h>

#define SAMPLES 1024

static DEFINE_MUTEX(sensor_lock);
static DECLARE_WAIT_QUEUE_HEAD(sensor_readers);
static u32 sensor_median;
static bool sensor_has_data;

static int sensor_compare(const void *left, const void *right)
{
	u32 a = *(const u32 *)left, b = *(const u32 *)right;

	return (a > b) - (a < b);
}

static noinline void sensor_calibrate(u32 *samples, size_t count)
{
	u64 sums[SAMPLES];
	size_t i;

	for (i = 0; i < count; i++)
		sums[i] = samples[i] + (i ? sums[i - 1] : 0);
	for (i = 0; i < count; i++)
		samples[i] -= div_u64(sums[count - 1 - i], count - i);
}

static noinline void sensor_filter(u32 *samples, size_t count)
{
	if (samples[0] == U32_MAX)
		sensor_calibrate(samples, count);
	sort(samples, count, sizeof(*samples), sensor_compare, NULL);
	sensor_median = samples[count / 2];
}

static ssize_t sensor_write(struct file *file, const char __user *data, size_t size, loff_t *at)
{
	u32 samples[SAMPLES];

	size = min(size, sizeof(samples));
	if (size < sizeof(*samples))
		return -EINVAL;
	if (copy_from_user(samples, data, size))
		return -EFAULT;
	if (mutex_lock_killable(&sensor_lock))
		return -EINTR;
	sensor_filter(samples, size / sizeof(*samples));
	sensor_has_data = true;
	mutex_unlock(&sensor_lock);
	wake_up(&sensor_readers);
	return size;
}

static ssize_t sensor_read(struct file *file, char __user *data, size_t size, loff_t *at)
{
	ssize_t result;

	if (mutex_lock_killable(&sensor_lock))
		return -EINTR;
	result = wait_event_interruptible(sensor_readers, sensor_has_data);
	if (!result)
		result = simple_read_from_buffer(data, size, at, &sensor_median, sizeof(u32));
	mutex_unlock(&sensor_lock);
	return result;
}

static const struct file_operations sensor_operations = {
	.owner = THIS_MODULE,
	.read = sensor_read,
	.write = sensor_write,
};

static struct miscdevice sensor_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sensor",
	.fops = &sensor_operations,
};

module_misc_device(sensor_device);
MODULE_DESCRIPTION("An example with faults for kstack to find");
MODULE_LICENSE("GPL");
