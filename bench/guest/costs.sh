# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=dash
# Measures that print "MODE MEASURE INSTRUCTIONS". Under --icount, a nanosecond is an instruction.

# The workload waits for its disks, and idle time is no instructions.
busy() {
	awk '/^now at/ { now = $3 } $1 ~ /^\.(idle|iowait)_sleeptime$/ { idle += $3 }
		END { printf "%.0f\n", now - idle }' /proc/timer_list
}

# loops MODE
loops() {
	echo "$1 file $(loop file 1000)"
	echo "$1 fork $(loop fork 200)"
	echo "$1 pipe $(loop pipe 3000)"
}

# real_work MODE: reclaim differs from run to run, so this is the mean of three.
real_work() {
	local start
	start=$(busy)
	workload && workload && workload
	echo "$1 workload $((($(busy) - start) / 3))"
}
