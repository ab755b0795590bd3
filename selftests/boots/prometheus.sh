#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
# The metrics of kstack watch and the alert rules, as Prometheus's own tool reads them.
# shellcheck source=selftests/lib/boots.bash
. "$(dirname "$0")/../lib/boots.bash"

promtool() {
	if has_apt; then
		private_package prometheus prometheus >&2
		"$TOOLS/prometheus/usr/bin/promtool" "$@"
	else
		need promtool:prometheus
		command promtool "$@"
	fi
}

# Leaves the metrics from before a deep call, and from after it and the end of the watch.
metrics() {
	# shellcheck disable=SC2016 # For the guest's shell.
	boot 0 "${GUEST_FILES[@]}" --out out -- sh -ec 'insmod fixture_stack.ko
		kstack watch --directory saved 2>/dev/null &
		until grep -qsx "kstack_tracing 1" saved/kstack.prom; do sleep 0.2; done
		cp saved/kstack.prom /out/before
		echo depth 13000 >/sys/kernel/debug/fixture_stack
		kill $! && wait $!
		cp saved/kstack.prom /out/after' </dev/null
	promtool check metrics <out/before
	promtool check metrics <out/after
}

# firing FILE ALERTS: those fire if the metrics stay as in FILE for an hour, but for their time.
firing() {
	{
		echo "rule_files: ['$ROOT/packaging/kstack-alerts.yml']"
		echo 'tests: [{ interval: 1m, input_series: ['
		awk -v q="'" '!/^#/ { print "{ series: " q $1 q ", values: " (/timestamp/ ? "0+60" : $2 "+0") "x60 }," }' "$1"
		echo "], promql_expr_test: [{ eval_time: 1h, exp_samples: [$2],"
		echo "expr: 'count by (alertname, stack) (ALERTS{alertstate=\"firing\"})' }] }]"
	} >test.yml
	promtool test rules test.yml
}

alerts() {
	firing out/before ''
	firing out/after "{ labels: '{alertname=\"KernelStackNearlyFull\", stack=\"task\"}', value: 1 },
{ labels: '{alertname=\"KernelStacksNotWatched\"}', value: 1 }"
}

only_on default debian
share_directory
check "promtool finds no fault with the metrics" metrics
check "the alerts are quiet at first, and fire for a deep stack and a watch that has ended" alerts
finish
