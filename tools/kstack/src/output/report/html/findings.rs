// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The page's sections on entry points and on predictions.

use maud::{Markup, html};

use super::stacks::{Labels, bar, table};
use crate::analyses::coverage::Coverage;
use crate::analyses::headroom::Listed;
use crate::model::recording::{OwnCode, Recording};
use crate::output::report::{coverage, phrases, rows};
use crate::output::terminal::{Align, escaped};

pub fn entry_points(recording: &Recording, own: &OwnCode, module: &Coverage) -> Markup {
    let lines = module
        .entry_points
        .iter()
        .map(|(name, it)| coverage::cells(module, name, it));
    let lines = Vec::from_iter(lines);
    let columns = coverage::COLUMNS.iter().enumerate();
    let columns =
        Vec::from_iter(columns.filter(|&(at, _)| lines.iter().any(|it| !it[at].is_empty())));
    let chains = recording
        .entry_points
        .iter()
        .filter(|it| it.location().module == module.module);
    html! {
        section .entry-points {
            h2 { (escaped(&coverage::title(module))) }
            p .caption {
                "The bytes in use when each was called, and the most that it and its callees added. "
                "A worst case is its deepest static chain: within the module, and through the kernel."
            }
            table {
                tr { @for (_, (heading, align)) in &columns { th .number[*align == Align::Right] { (heading) } } }
                @for cells in &lines {
                    tr .item {
                        @for (at, (_, align)) in &columns { td .number[*align == Align::Right] { (escaped(&cells[*at])) } }
                    }
                }
            }
            @for entry_point in chains {
                @let stack_size = recording.stack_size(&entry_point.chain);
                details .item {
                    summary {
                        span .figure { "+" (entry_point.added()) }
                        span .who { (escaped(&entry_point.location().function)) }
                        (bar(entry_point.rows(), own, stack_size, Labels::Hidden))
                        span .what { (escaped(&phrases::largest_frames(entry_point.rows()))) }
                    }
                    (table(&rows::of_chain(&entry_point.chain, stack_size), own, "Location"))
                }
            }
        }
    }
}

pub fn predictions(predictions: &[Listed], own: &OwnCode) -> Markup {
    html! {
        @if !predictions.is_empty() {
            section #predictions {
                h2 { "Predictions" }
                p .caption {
                    "Chains that have not happened, but that the binaries allow below an observed call. "
                    code { "kstack headroom" } " says more."
                }
                @for listed in predictions { (prediction(listed, own)) }
            }
        }
    }
}

fn prediction(listed: &Listed, own: &OwnCode) -> Markup {
    let scale = listed.depth.saturating_add_signed(listed.left.max(0));
    html! {
        details .item {
            summary {
                span .figure { (listed.depth) }
                span .who { span .tag { (listed.confidence.name()) } " " (escaped(&listed.start.name())) }
                (bar(listed.rows.iter().map(|it| &it.row), own, scale, Labels::Hidden))
                span .what { (escaped(&phrases::largest_frames(listed.predicted_rows()))) }
            }
            table {
                tr {
                    th .number { "Depth" } th .number { "Size" } th { "Part" } th { "Location" }
                    th { "Source" } th { "Pointer" }
                }
                @for marked in &listed.rows {
                    tr .turn[!marked.part.is_caller()].own[own.has(&marked.row.location)] {
                        td .number { (marked.row.depth) }
                        td .number { (marked.row.size) }
                        td { (marked.part.label()) }
                        td { (escaped(&marked.row.location.to_string())) }
                        td { (escaped(&phrases::line(&marked.row.source))) }
                        td { (escaped(marked.pointer.as_deref().unwrap_or_default())) }
                    }
                }
            }
        }
    }
}
