// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Phrases that the text tables and the HTML page share.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;

use crate::model::names;
use crate::model::recording::{
    Chain, Lean, Overflow, Owner, Peak, Recording, Row, Run, Sleeps, Stack, Usage, Variable,
};
use crate::model::source::SourceFrame;
use crate::output::terminal;

/// A time with three or more digits, such as `12.5 ms`.
pub fn time(nanoseconds: u64) -> String {
    let (value, unit) = match nanoseconds as f64 {
        time if time < 999_500.0 => return format!("{:.0} us", time / 1e3),
        time if time < 999_500_000.0 => (time / 1e6, "ms"),
        time => (time / 1e9, "s"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// `part` as a percentage of `whole`. Less than the whole is never rounded up to 100%.
pub fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole.max(1) as f64;
    format!("{:.0}%", if part < whole { share.min(99.0) } else { share })
}

/// `stack_size - depth`, which is negative after an overflow.
pub fn left(depth: u64, stack_size: u64) -> i64 {
    stack_size as i64 - depth as i64
}

/// Whether more than three quarters of a stack are used, which reports highlight.
pub fn is_nearly_full(depth: u64, stack_size: u64) -> bool {
    depth * 4 > stack_size * 3
}

/// How much of a stack was used, as a sentence.
pub fn usage(recording: &Recording, usage: Usage) -> String {
    let run = &recording.runs[usage.run];
    let (name, used, size) = (usage.stack.name(), usage.depth, run.stack_size);
    let (share, left) = (percent(used, size), left(used, size));
    if !run.through.is_empty() && left >= 0 {
        let through = run.through.join(" ");
        format!("Through {through}, the {name} stack used {used} of {size} bytes ({share}).")
    } else if left < 0 && used - size <= run.random_offset.unwrap_or(0) {
        format!(
            "The {name} stack can overflow: with the largest random offset, {used} bytes exceed \
             {size} by {}.",
            -left
        )
    } else if left < 0 {
        let assumed = if run.stack_size_assumed {
            "an assumed "
        } else {
            ""
        };
        format!(
            "The {name} stack overflowed: {used} bytes exceed {assumed}{size} by {}.",
            -left
        )
    } else if run.lacks_first_row() || !run.incomplete.is_empty() {
        format!(
            "The {name} stack used at least {used} of {size} bytes ({share}); at most {left} are left."
        )
    } else {
        format!("The {name} stack used {used} of {size} bytes ({share}); {left} are left.")
    }
}

/// What made a stack that deep, as a sentence.
pub fn cause(recording: &Recording, usage: Usage) -> String {
    let peak = (recording.peaks_beyond_chains()).find(|it| it.stack == usage.stack);
    match (peak, recording.chains_on(usage.stack).next()) {
        (Some(it), None) => self::peak(recording, it) + ".",
        (Some(it), _) if it.is_unexplained() => self::peak(recording, it) + ".",
        (_, chain) => {
            let rows = chain.iter().flat_map(|it| &it.rows);
            format!("Its largest frames: {}.", largest_frames(rows))
        }
    }
}

/// How far the figures of a lean recording can be relied on.
pub fn lean(recording: &Recording) -> Option<String> {
    let runs = recording.runs.iter().filter_map(|run| run.lean);
    let Lean { bound, unhooked } = runs.max_by_key(|it| (it.unhooked > 0, it.bound))?;
    Some(match unhooked {
        0 => "Lean mode unhooked no function.".to_owned(),
        _ if recording.runs.iter().any(|run| !run.incomplete.is_empty()) => {
            format!("Lean mode unhooked {unhooked} functions.")
        }
        _ => format!(
            "Lean mode unhooked {unhooked} functions. The full tracer's maximum is at most {bound} bytes deeper."
        ),
    })
}

/// Whether the kernel reported an overflow of this kind of stack. Reports then show that instead of
/// what is left.
pub fn has_overflowed(recording: &Recording, stack: Stack) -> bool {
    recording
        .overflows()
        .any(|(_, overflow)| overflow.stack == stack)
}

/// A sentence for each overflow that the kernel reported.
pub fn overflows(recording: &Recording) -> Vec<String> {
    let sentence = |(index, overflow): (usize, &Overflow)| {
        let label = run_prefix(recording, index);
        let location = (overflow.location.as_ref()).map_or(String::new(), |at| format!(" in {at}"));
        let deepest = recording
            .chains_on(overflow.stack)
            .find(|chain| chain.run == index);
        let seen = deepest.map_or(String::new(), |chain| {
            format!(
                " The deepest call that the tracer saw was at {} bytes.",
                chain.depth
            )
        });
        let (name, size) = (overflow.stack.name(), recording.runs[index].stack_size);
        format!("{label}The {name} stack of {size} bytes overflowed{location}.{seen}")
    };
    recording.overflows().map(sentence).collect()
}

/// The file name or the number of a run, or `None` if there is only one run.
pub fn run_label(recording: &Recording, index: usize) -> Option<String> {
    let file = &recording.runs[index].file;
    let same_name = recording
        .runs
        .iter()
        .filter(|run| run.file == *file)
        .count();
    (recording.runs.len() > 1).then(|| match file {
        Some(file) if same_name == 1 => file.clone(),
        _ => format!("run {}", index + 1),
    })
}

/// The [`run_label`] and a colon, to start a line with. It is empty if there is only one run.
pub fn run_prefix(recording: &Recording, index: usize) -> String {
    run_label(recording, index).map_or(String::new(), |label| label + ": ")
}

/// One line that says where a run was made, with which command, and for how long.
pub fn run(run: &Run) -> String {
    let mut parts = vec![match &run.kernel {
        Some(kernel) if kernel.arch.is_empty() => format!("From a log of Linux {}", kernel.release),
        Some(kernel) => format!("Linux {} {}", kernel.release, kernel.arch),
        None => "From a text".to_owned(),
    }];
    let host = run.kernel.as_ref().map(|kernel| &kernel.host);
    parts.extend(
        host.filter(|host| !matches!(host.as_str(), "" | "(none)"))
            .cloned(),
    );
    if !run.command.is_empty() {
        parts.push(format!(
            "`{}`",
            terminal::shortened(&run.command.join(" "), 100)
        ));
    }
    if !run.through.is_empty() {
        parts.push(format!("through {}", run.through.join(" ")));
    }
    parts.extend(run.lean.map(|_| "lean".to_owned()));
    parts.extend(
        run.elapsed_us
            .map(|elapsed| time(elapsed.saturating_mul(1000))),
    );
    parts.extend(
        run.status
            .filter(|&s| s != 0)
            .map(|status| format!("exit status {status}")),
    );
    parts.join(", ")
}

/// Who ran `chain`, as far as that is known.
pub fn owner(recording: &Recording, chain: &Chain) -> String {
    let task = (chain.task.as_ref()).map(|task| format!("{} ({})", task.comm, task.pid));
    let count = (chain.count > 1).then(|| format!("seen {} times", chain.count));
    let parts = [task, run_label(recording, chain.run), count];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Whose stack had `peak`, and how it relates to the traced calls.
pub fn peak(recording: &Recording, peak: &Peak) -> String {
    let owner = match &peak.owner {
        Owner::Thread { comm, tid } => format!("{comm} ({tid})"),
        Owner::Cpu { cpu } => format!("CPU {cpu}"),
    };
    let label = run_label(recording, peak.run).map_or(String::new(), |label| format!(", {label}"));
    let (name, depth) = (peak.stack.name(), peak.depth);
    let traced = recording.chains_on(peak.stack).next();
    let beyond = depth.saturating_sub(traced.map_or(0, |chain| chain.depth));
    let mut text = format!(
        "Peak of the {name} stack: {depth} bytes, {owner}{label}, {beyond} beyond any chain"
    );
    if !peak.is_unexplained() && recording.runs[peak.run].lean.is_none() {
        text += ", in a last frame or an interrupt";
    } else if peak.measured != depth {
        text += &format!("; {} at the random offset that it had", peak.measured);
    }
    text
}

/// What to do about a peak whose frames are not all known.
pub fn peak_advice(peak: &Peak) -> Option<&'static str> {
    let lacks_sizes = peak
        .inferred
        .iter()
        .take(2)
        .any(|frame| frame.size.is_none());
    (peak.is_unexplained() && (peak.inferred.is_empty() || lacks_sizes)).then_some(
        "Code without a hook, or a function that calls nothing, went there. With --module or --vmlinux, \
         `kstack report` may tell more.",
    )
}

/// The names and the sizes of the three largest frames.
pub fn largest_frames<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    let mut rows = Vec::from_iter(rows);
    rows.retain(|row| !row.location.is_random_offset());
    rows.sort_by_key(|row| Reverse(row.size));
    let frames = rows.iter().take(3).map(|row| {
        let module = (row.location.module.as_ref()).map_or(String::new(), |it| format!(" [{it}]"));
        format!(
            "{}{module} {}",
            names::brief(&row.location.function),
            row.size
        )
    });
    frames.collect::<Vec<_>>().join(", ")
}

/// The functions that are inlined at one address, innermost first, each with its line.
pub fn inlined(source: &[SourceFrame]) -> impl Iterator<Item = (Cow<'_, str>, String)> {
    let frames = source.split_last().map_or(&[][..], |(_, inlined)| inlined);
    (frames.iter()).map(|frame| {
        (
            names::brief(frame.function.as_deref().unwrap_or("?")),
            frame.source.to_string(),
        )
    })
}

/// The source line in the function that is not inlined.
pub fn line(source: &[SourceFrame]) -> String {
    source
        .last()
        .map(|frame| frame.source.to_string())
        .unwrap_or_default()
}

pub fn locals(locals: &[Variable]) -> String {
    let locals = locals
        .iter()
        .map(|local| format!("{} {}", local.name, local.size));
    locals.collect::<Vec<_>>().join(", ")
}

/// The time of all sleeps, listed or not.
fn slept_ns(sleeps: &Sleeps) -> u64 {
    sleeps
        .listed_ns()
        .saturating_add(sleeps.evicted_ns)
        .saturating_add(sleeps.filtered_ns)
}

/// The parts of [`slept_ns`].
pub fn sleep_totals(sleeps: &Sleeps) -> String {
    let finished = sleeps
        .finished
        .iter()
        .map(|sleep| sleep.total_ns)
        .fold(0, u64::saturating_add);
    let parts = [
        (finished, "in finished sleeps"),
        (sleeps.listed_ns() - finished, "in sleeps in progress"),
        (sleeps.filtered_ns, "in sleeps that are left out"),
        (
            sleeps.evicted_ns,
            "at backtraces that the table had no room for",
        ),
    ];
    let parts = parts.into_iter().filter(|&(part, _)| part > 0);
    let parts: Vec<String> = parts
        .map(|(part, what)| format!("{} {what}", time(part)))
        .collect();
    if parts.is_empty() {
        return "No thread slept.".to_owned();
    }
    format!(
        "Threads slept for {}: {}.",
        time(slept_ns(sleeps)),
        parts.join(", ")
    )
}

/// The notes of all runs, with the reasons why one is incomplete and what was assumed.
pub fn notes(recording: &Recording) -> Vec<String> {
    let mut notes = Vec::new();
    for (index, run) in recording.runs.iter().enumerate() {
        let label = run_prefix(recording, index);
        let incomplete = run.incomplete.iter();
        notes.extend(incomplete.map(|why| format!("{label}The run is incomplete. {why}")));
        if let Some(bytes) = run.random_offset {
            notes.push(format!(
                "Depths count a system call's random stack offset at its largest, {bytes} bytes."
            ));
        }
        notes.extend(run.notes.iter().map(|note| format!("{label}{note}")));
        if let Some(peak) = run.system_peak {
            notes.push(format!(
                "{label}The highest peak in the whole system was {peak} bytes."
            ));
        }
        let uses_size = recording.chains.iter().any(|chain| chain.run == index)
            || recording
                .backtraces
                .iter()
                .any(|it| it.run == index && (it.overflowed || it.sized_bytes() > 0))
            || recording
                .logged_threads()
                .any(|(thread, _)| thread.run == index);
        if run.stack_size_assumed && uses_size {
            let size = run.stack_size;
            notes.push(format!(
                "The stack's size was not recorded; {size} bytes are assumed. For another, give \
                 --stack-size to `kstack report`."
            ));
        }
    }
    notes.extend(super::backtraces::advice(recording));
    let mut seen = HashSet::new();
    notes.retain(|note| seen.insert(note.clone()));
    notes
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_round_into_the_next_unit() {
        for (nanoseconds, shown) in [
            (0, "0 us"),
            (999_499, "999 us"),
            (999_500, "1.00 ms"),
            (12_540_000, "12.5 ms"),
            (99_960_000, "100 ms"),
            (999_600_000, "1.00 s"),
            (3_600_000_000_000, "3600 s"),
        ] {
            assert_eq!(super::time(nanoseconds), shown);
        }
    }
}
