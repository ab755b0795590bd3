# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Paths, messages, locks and logged steps, for every host script.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$(realpath -m "${RST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rust_stack_tracer}")
JOBS=${JOBS:-$(nproc)}
export ROOT CACHE JOBS

# A calling make must not pass its flags and variables on to the kernel's.
unset MAKEFLAGS MAKELEVEL MFLAGS

say() { printf '%s\n' "$*" >&2; }

die() {
	say "error: $*"
	exit "${FAILURE_STATUS:-1}"
}

# digest: a short hash of standard input.
digest() { sha256sum | cut -c1-16; }

# is_current STAMP VALUE: whether the work that STAMP stands for was finished with VALUE.
is_current() { [[ -f $1 && $(<"$1") == "$2" ]]; }

# locked NAME COMMAND...: runs COMMAND in a subshell while no other run holds NAME.
locked() {
	local name=$1
	shift
	mkdir -p "$CACHE/locks"
	(
		if ! flock -n 9; then
			say "waiting for another run to finish with $name"
			flock 9
		fi
		"$@"
	) 9>"$CACHE/locks/$name"
}

# step TITLE LOG COMMAND...: runs COMMAND with its output in LOG, and shows that it is alive.
step() {
	local title=$1 log=$CACHE/logs/$2.log start=$SECONDS status=0 ticker
	shift 2
	mkdir -p "$CACHE/logs"
	say "$title"
	: >"$log"
	show_progress "$log" "$BASHPID" >/dev/null 9>&- &
	ticker=$!
	"$@" >"$log" 2>&1 </dev/null || status=$?
	kill "$ticker" 2>/dev/null || true
	wait "$ticker" 2>/dev/null || true
	if ((status)); then
		tail -n 80 "$log" >&2
		die "$title failed; the whole log is $log"
	fi
	((SECONDS - start < 20)) || say "  done in $((SECONDS - start)) s"
}

show_progress() {
	local log=$1 parent=$2 elapsed=0
	while sleep 1 2>/dev/null && kill -0 "$parent" 2>/dev/null; do
		((++elapsed % 20)) || say "  $elapsed s: $(tail -n 1 "$log" | tr -s ' ' | cut -c1-70)"
	done
}
