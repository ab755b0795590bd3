// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's functions that report an error, trace an event, preempt, run softirqs or leave the
//! kernel. Almost any function can reach them, so every static chain would end in one.

use std::collections::HashSet;

use rayon::prelude::*;

use crate::model::function::{Call, Callee};
use crate::model::names::Pattern;
use crate::readers::program::{FunctionId, Program};

const NAMES: &[&str] = &[
    "panic",
    "core::panicking::*",
    "_printk*",
    "vprintk*",
    "_dev_*",
    "__dynamic_*_dbg",
    "__dynamic_pr_debug",
    "__warn_printk",
    "warn_slowpath_fmt",
    "warn_alloc",
    "*out_of_memory",
    "dump_stack*",
    "dump_page",
    "bad_page",
    "print_*",
    "mem_dump_obj",
    "refcount_warn_saturate",
    "__stack_chk_fail",
    "__fortify_*",
    "__list_*_or_report",
    "__ubsan_*",
    "kasan_report*",
    "*kfence_*",
    "slab_err",
    "slab_bug",
    "object_err",
    "*_debug_processing",
    "free_to_partial_list",
    "stack_depot_save*",
    "show_*stack*",
    "__report_bug",
    "__warn",
    "__WARN_trap",
    "dev_printk_emit",
    "netdev_printk",
    "lockdep_rcu_suspicious",
    "die",
    "make_task_dead",
    "__traceiter_*",
    "__SCT__tp_func_*",
    "*perf_sw_event",
    "*perf_event_*",
    "*preempt_schedule*",
    "*cond_resched",
    "*might_resched",
    "*_error",
    "*_error_*",
    "*_warning",
    "handle_softirqs",
    "__do_softirq",
    "irqentry_exit*",
];

/// Those functions of one program.
pub struct ErrorPaths {
    patterns: Vec<Pattern>,
    functions: HashSet<FunctionId>,
}

impl ErrorPaths {
    pub fn new(program: &Program) -> Self {
        let patterns = Vec::from_iter(NAMES.iter().map(|name| Pattern::new(name)));
        // The names are the vmlinux's: a driver's own `print_status` is an ordinary function.
        let in_kernel = program
            .function_ids()
            .filter(|&id| !program.binary(id).is_relocatable());
        let matches = |&id: &FunctionId| {
            let mut symbols = program.function(id).symbols.iter();
            symbols.any(|symbol| patterns.iter().any(|it| it.matches_symbol(&symbol.name)))
        };
        Self {
            functions: Vec::from_iter(in_kernel)
                .into_par_iter()
                .filter(matches)
                .collect(),
            patterns,
        }
    }

    pub fn has(&self, function: FunctionId) -> bool {
        self.functions.contains(&function)
    }

    /// Whether `call` goes to one of them, even if the kernel is not among the binaries.
    pub fn is_entered_by(&self, program: &Program, caller: FunctionId, call: &Call) -> bool {
        match (program.callee(caller, call), &call.callee) {
            (Some(callee), _) => self.has(callee),
            (None, Callee::Import(name)) => self.patterns.iter().any(|it| it.matches_symbol(name)),
            (None, _) => false,
        }
    }
}
