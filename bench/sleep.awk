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

# The target is half of the peer, or `limit` if that is less.
function beside(title, mode, threads, peer_mode, limit, peer) {
	peer = per_sleep(peer_mode, threads)
	row(title, peer, per_sleep(mode, threads), "%+.0f", peer == "" || (limit != "" && limit < peer / 2) ? limit : peer / 2)
}

END {
	has_bpf = ("offcputime", 2) in time
	peer = has_bpf ? "offcputime" : "latencytop"
	limit = kernel == "stock" ? 640 : ""
	printf "%-42s %10s %9s   %s\n", "Instructions on " kernel, has_bpf ? "offcputime" : "LatencyTOP", "ours", "target"
	beside(sprintf("/proc/sleep, a pipe hand-over (%.0f off)", time["off", 2] / sleeps["off", 2]), "global", 2, peer, limit)
	beside("the same with a full table", "full", 2, peer, limit)
	beside("through a pipe and an eventfd in turn", "global", "mixed", peer, limit)
	beside("in a ring of 100 threads", "global", 100, peer, limit)
	# Here each sleep lasts over 5 ms, and LatencyTOP ignores those.
	beside("in a ring of 1,000 threads", "global", 1000, "none", limit)
	beside("kstack sleep -- COMMAND", "followed", 2, peer, limit)
	beside("kstack sleep --all", "system", 2, peer, limit)
	beside("kstack sleep --all --user", "user", 2, "offcputime")
	beside("--wakers --user" (has_bpf ? ", beside wakeuptime too" : ""), "both", 2, "both_tools", 2900)
	row("a switch of an unwatched task", "", added("unwatched", 2) / switches["unwatched", 2], "%+.0f", 80)
	row("KiB for each watched thread", "", kilobytes, "%.1f", 16)
	printf "/proc/sleep counted %d sleeps, getrusage %d\n", sleeps_counted, sleeps_made
}
