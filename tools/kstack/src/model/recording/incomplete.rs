// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The reasons for which a run may have missed its deepest stack. Recordings store these words.

use super::{Origin, Run};

pub const C_TRACER: &str =
    "The C tracer sees neither interrupt stacks nor frames that call nothing.";
pub const FILTERED: &str = "Only the functions in a filter were traced.";
pub const CUT_SHORT: &str = "The command was still running when the recording ended.";
pub const TURNED_OFF: &str = "Something turned the tracer off during the run.";
pub const NO_PEAKS: &str =
    "This kernel erases its stacks, so frames that call nothing were missed.";

/// The module's counters that make a run incomplete, each with what it counts.
pub const COUNTERS: [(&str, &str); 5] = [
    (
        "entry_points_dropped",
        "calls were below entry points that the table had no room for",
    ),
    ("modules_missed", "modules could not be added to the filter"),
    (
        "skipped_lock_busy",
        "deep calls were dropped because the tables were locked",
    ),
    (
        "skipped_no_room",
        "calls were too close to the end of a stack to be recorded",
    ),
    ("peaks_missed", "times a stack's peak could not be measured"),
];

/// The first release stored these reasons among a run's notes, which start with these words.
const FIRST_RELEASE_NOTES: [&str; 3] = [
    TURNED_OFF,
    "stack_trace_filter is set",
    "Code without a hook went deeper",
];

/// Fills in [`Run::incomplete`] for a run with chains that was stored before that list existed.
pub fn migrate(run: &mut Run) {
    if !run.incomplete.is_empty() {
        return;
    }
    let is_reason = |note: &String| {
        FIRST_RELEASE_NOTES
            .iter()
            .any(|start| note.starts_with(start))
            || COUNTERS.iter().any(|(_, what)| note.contains(what))
    };
    (run.incomplete, run.notes) = run.notes.drain(..).partition(is_reason);
    if run.origin == Origin::Tracefs {
        run.incomplete.push(C_TRACER.to_owned());
    }
    if !run.command.is_empty() && run.status.is_none() {
        run.incomplete.push(CUT_SHORT.to_owned());
    }
}
