// SPDX-License-Identifier: GPL-2.0
/* CLOCK_MONOTONIC for the scheduler's probes, in a quarter of the instructions. */

#include <linux/math64.h>
#include <linux/percpu.h>
#include <linux/smp.h>
#include <linux/timekeeping.h>

/* The CPU comes with the time, which spares a probe a second call. */
struct rst_moment {
	u64 ns;
	unsigned int cpu;
};

#define MOMENT(ns) ((struct rst_moment){ ns, raw_smp_processor_id() })

#ifdef CONFIG_X86_64
#include <asm/tsc.h>

/* Within this many cycles, NTP's largest correction moves the clock by less than a microsecond. */
#define MAX_CYCLES	(1 << 19)
#define SCALE_BITS	24

/* This CPU's last reading of the real clock. The TSC is trusted for @valid cycles after that. */
struct clock_reading {
	u64 ns, cycles, valid, scale;
};

static DEFINE_PER_CPU(struct clock_reading, reading);

static noinline struct rst_moment read_clock(void)
{
	/* In this order, a long pause between the two only ends the reading's time at once. */
	u64 cycles = rdtsc(), ns = ktime_get_mono_fast_ns();
	unsigned int khz = READ_ONCE(tsc_khz);
	bool is_steady = khz && !check_tsc_unstable();

	raw_cpu_write(reading.cycles, cycles);
	raw_cpu_write(reading.ns, ns);
	raw_cpu_write(reading.valid, is_steady ? MAX_CYCLES : 0);
	if (is_steady)
		raw_cpu_write(reading.scale, div_u64((u64)NSEC_PER_MSEC << SCALE_BITS, khz));
	return MOMENT(ns);
}
#endif

/* Needs interrupts off. */
struct rst_moment rst_probe_clock(void)
{
#ifdef CONFIG_X86_64
	u64 cycles = rdtsc() - raw_cpu_read(reading.cycles);

	if (unlikely(cycles >= raw_cpu_read(reading.valid)))
		return read_clock();
	return MOMENT(raw_cpu_read(reading.ns) + (cycles * raw_cpu_read(reading.scale) >> SCALE_BITS));
#else
	return MOMENT(ktime_get_mono_fast_ns());
#endif
}
