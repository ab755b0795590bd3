# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
# Measures that print "MODE MEASURE INSTRUCTIONS". Under --icount, a nanosecond is an instruction.

# The workload waits for its disks, and idle time is no instructions.
busy() {
	awk '/^now at/ { now = $3 } $1 ~ /^\.(idle|iowait)_sleeptime$/ { idle += $3 }
		END { printf "%.0f\n", now - idle }' /proc/timer_list
}

# loops MODE [FILE_COUNT FORK_COUNT PIPE_COUNT]
loops() {
	echo "$1 file $(loop file "${2:-1000}")"
	echo "$1 fork $(loop fork "${3:-200}")"
	echo "$1 pipe $(loop pipe "${4:-3000}")"
}

# real_work MODE RUNS: the median of an odd number. With or without a tracer, reclaim now and then scans
# ten times its usual pages, which adds a quarter to that run.
real_work() {
	local start runs=''
	# The workload fills what is free, so a tracer's own memory must not make that less.
	dd if=/dev/zero of=/reserved bs=4k status=none \
		count="$(awk '$1 == "MemAvailable:" { print int(($2 - 96 * 1024) / 4) }' /proc/meminfo)"
	for _ in $(seq "$2"); do
		start=$(busy)
		workload
		runs="$runs $(($(busy) - start))"
	done
	rm /reserved
	echo "$1 workload $(echo "$runs" | xargs -n 1 | sort -n | sed -n "$((($2 + 1) / 2))p")"
}
