# SPDX-License-Identifier: GPL-2.0
# Turns the lines of bench/guest/sleep into a table.

$1 == "counted" { sleeps_made = $2; sleeps_counted = $3; next }
$1 == "kilobytes" { kilobytes = $3 / $2; next }
{ time[$1, $2] = $3; sleeps[$1, $2] = $4; switches[$1, $2] = $5 }

function added(mode, threads) { return time[mode, threads] - time["off", threads] }

function per_sleep(mode, threads) {
	return (mode, threads) in time ? added(mode, threads) / sleeps[mode, threads] : ""
}

function row(title, peer, ours, format, target) {
	printf "%-42s %10s %9s   %s\n", title, peer == "" ? "-" : sprintf(format, peer), sprintf(format, ours),
		target == "" ? "" : (ours <= target ? "meets " : "MISSES ") sprintf(format, target)
}

function beside_peer(title, mode, threads, peer) {
	peer = per_sleep("latencytop", threads)
	row(title, peer, per_sleep(mode, threads), "%+.0f", peer == "" ? "" : peer / 2)
}

END {
	printf "%-42s %10s %9s   %s\n", "Instructions on " kernel, "LatencyTOP", "ours", "target"
	beside_peer(sprintf("a sleep in a pipe hand-over (%.0f off)", time["off", 2] / sleeps["off", 2]), "global", 2)
	beside_peer("the same with a full table", "full", 2)
	beside_peer("in a ring of 100 threads", "global", 100)
	# Here each sleep lasts over 5 ms, and LatencyTOP ignores those.
	row("in a ring of 1,000 threads", "", per_sleep("global", 1000), "%+.0f", "")
	row("a sleep in a followed process", "", per_sleep("followed", 2), "%+.0f", "")
	row("a switch of an unwatched task", "", added("unwatched", 2) / switches["unwatched", 2], "%+.0f", 80)
	row("KiB for each watched thread", "", kilobytes, "%.1f", 16)
	printf "/proc/sleep counted %d sleeps, getrusage %d\n", sleeps_counted, sleeps_made
}
