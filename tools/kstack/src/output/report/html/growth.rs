// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The differences between the chains of two recordings, as a page.

use maud::{Markup, html};

use super::{document, width};
use crate::analyses::growth::{FramePair, Pair};
use crate::output::report::flame::size_class;
use crate::output::report::growth;
use crate::output::terminal::escaped;

/// How many pairs are open when the page loads.
const OPEN: usize = 3;

/// `summary` is of all pairs, also those that are not shown.
pub fn page(pairs: &[&Pair], summary: &str) -> String {
    let scale = pairs
        .iter()
        .filter_map(|it| it.old.max(it.new))
        .max()
        .unwrap_or(0);
    let body = html! {
        p { (summary) }
        p .caption {
            "Each pair has the old chain above the new one, from the outermost frame. A whole bar is "
            (scale) " bytes. " span .key.own {} "Frames whose code has changed."
        }
        @for (index, pair) in pairs.iter().enumerate() {
            details .backtrace.item open[index < OPEN] {
                summary {
                    span .who { b { (escaped(&growth::name(pair))) } ": " (growth::change(pair)) }
                    (bar(pair, scale, |frame| frame.old))
                    (bar(pair, scale, |frame| frame.new))
                }
                (table(pair))
            }
        }
    };
    document("How the chains changed", &body)
}

fn is_cause(frame: &FramePair) -> bool {
    frame.counts && frame.change() != 0
}

fn bar(pair: &Pair, scale: u64, size: impl Fn(&FramePair) -> Option<u64>) -> Markup {
    html! {
        span .bar.thin {
            @for (frame, size) in pair.frames.iter().rev().filter_map(|it| Some((it, size(it)?))) {
                span .frame.{ "size" (size_class(size)) }.own[is_cause(frame)] style=(width(size, scale))
                    title={ (escaped(&frame.location.name())) ": " (size) " bytes" } {}
            }
        }
    }
}

fn table(pair: &Pair) -> Markup {
    html! {
        table {
            tr { th .number { "Old" } th .number { "New" } th .number { "Change" } th {} th { "Function" } }
            @for frame in &pair.frames {
                tr .own[is_cause(frame)] {
                    @for (column, cell) in growth::cells(frame).iter().enumerate() {
                        td .number[column < 3] { (escaped(cell)) }
                    }
                }
            }
        }
    }
}
