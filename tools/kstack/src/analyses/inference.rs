// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells which frames made a peak that no traced call explains.
//!
//! Later calls overwrite the shallow part of a stack, but the deep part keeps its return addresses.
//! Starting from the deepest, each step outwards takes an address only if its call leads to the
//! previous function. Without such an address, it takes the function's caller if only one is known.

use crate::analyses::recorded_binaries::RecordedBinaries;
use crate::model::recording::{
    BacktraceFrame, Chain, Location, ORDINARY_UNTRACED_BYTES, Peak, Recording, ReturnAddress, Row,
};

/// The most frames that are inferred. A recursive function would yield them without end.
const MAX_FRAMES: usize = 64;

/// How much of a frame's far end may have stayed unwritten.
const UNWRITTEN_BYTES: u64 = 256;

/// Fills in the frames of each unexplained peak. Binaries add sizes, and frames that left no
/// address.
pub fn infer(recording: &mut Recording, binaries: Option<&RecordedBinaries>) {
    let frames = |peak: &Peak| {
        let run = &recording.runs[peak.run];
        let inference = Inference {
            recording,
            binaries,
            peak,
            is_x86: (run.kernel.as_ref()).is_some_and(|kernel| kernel.arch == "x86_64"),
            random_offset: run.random_offset.unwrap_or(0),
        };
        peak.is_unexplained().then(|| inference.frames()).flatten()
    };
    let all: Vec<_> = recording.peaks.iter().map(frames).collect();
    for (peak, frames) in recording.peaks.iter_mut().zip(all) {
        peak.inferred = frames.unwrap_or_default();
    }
}

/// Adds source lines and variables to the inferred frames.
pub fn annotate(peaks: &mut [Peak], binaries: &RecordedBinaries) -> anyhow::Result<()> {
    for peak in peaks {
        let rows = (peak.inferred.iter()).map(|frame| {
            Row::new(
                0,
                frame.size.unwrap_or(peak.measured),
                frame.location.clone(),
            )
        });
        // The first row of a chain stands for a function's entry. A first frame that has made a
        // call therefore needs a dummy row before it.
        let first = peak
            .inferred
            .first()
            .and_then(|frame| frame.location.offset);
        let dummy_row = first.map(|_| Row::new(0, 0, Location::unknown()));
        let mut chains = [Chain {
            run: peak.run,
            ..Chain::new(
                peak.stack,
                None,
                dummy_row.into_iter().chain(rows).collect(),
            )
        }];
        binaries.annotate(&mut chains)?;
        let [Chain { rows, .. }] = chains;
        for (frame, row) in peak.inferred.iter_mut().rev().zip(rows.into_iter().rev()) {
            (frame.source, frame.locals) = (row.source, row.locals);
        }
    }
    Ok(())
}

struct Inference<'a> {
    recording: &'a Recording,
    binaries: Option<&'a RecordedBinaries>,
    peak: &'a Peak,
    /// Only on x86 does a return address lie on the boundary between two frames.
    is_x86: bool,
    random_offset: u64,
}

fn frame(location: &Location, size: Option<u64>) -> BacktraceFrame {
    BacktraceFrame {
        size,
        ..BacktraceFrame::new(location.clone())
    }
}

impl Inference<'_> {
    fn frames(&self) -> Option<Vec<BacktraceFrame>> {
        let peak = self.peak;
        let mut frames = Vec::new();
        // Traced chains leave addresses too, even in their last frames. So the innermost address is
        // used only if it lies below those frames, or close to the peak.
        let max_distance = peak.untraced.saturating_sub(ORDINARY_UNTRACED_BYTES);
        let innermost = (peak.return_addresses.first()).filter(|address| {
            peak.measured.saturating_sub(address.depth) < max_distance.max(ORDINARY_UNTRACED_BYTES)
        });
        let (mut at, mut depth) = match innermost {
            Some(address) => {
                let below = peak.measured.saturating_sub(address.depth);
                if let Some(callee) = address.callee.as_ref().filter(|_| below > 0) {
                    let size = self.size_at(callee).or(self.is_x86.then_some(below));
                    frames.push(frame(callee, size));
                }
                (address.location.clone(), Some(address.depth))
            }
            None => (self.function_of_that_size()?, None),
        };
        while frames.len() < MAX_FRAMES {
            let size = self.size_at(&at);
            let address = depth.and_then(|depth| self.address_above(&at, depth, size));
            let distance = address.zip(depth).map(|(above, depth)| depth - above.depth);
            let size = (size.or(distance.filter(|_| self.is_x86)))
                .or_else(|| self.size_since_entry(&at, depth?));
            frames.push(frame(&at, size));
            (at, depth) = match (address, self.only_caller(&at)) {
                (Some(address), _) => (address.location.clone(), Some(address.depth)),
                (None, Some(site)) => (site, depth.zip(size).and_then(|(d, s)| d.checked_sub(s))),
                (None, None) => break,
            };
        }
        Some(frames)
    }

    /// The size of the frame at a call, or without an offset the whole function's.
    fn size_at(&self, at: &Location) -> Option<u64> {
        let chains = self.recording.chains.iter();
        let mut rows = chains
            .filter(|chain| chain.run == self.peak.run)
            .flat_map(|chain| &chain.rows[1..]);
        let traced = rows.find(|row| row.location == *at).map(|row| row.size);
        traced.or_else(|| {
            let binaries = self.binaries?;
            let definition = binaries.find(self.peak.run, at)?;
            match at.offset {
                Some(_) => binaries.call_at(definition, at).map(|call| call.depth),
                None => Some(binaries.program.function(definition.function).layout.size),
            }
        })
    }

    /// The nearest return address above `depth` whose call can have led to the function of `at`.
    fn address_above(
        &self,
        at: &Location,
        depth: u64,
        size: Option<u64>,
    ) -> Option<&ReturnAddress> {
        let sites = self.recording.calls.get(&at.function_symbol());
        self.peak.return_addresses.iter().find(|address| {
            let is_at_frame_top = size
                .filter(|_| self.is_x86)
                .map(|size| address.depth + size == depth);
            let leads_there = match &address.callee {
                Some(callee) => callee.function_symbol() == at.function_symbol(),
                None => {
                    is_at_frame_top == Some(true)
                        || sites
                            .is_some_and(|sites| sites.contains(&address.location.site_symbol()))
                }
            };
            address.depth < depth && is_at_frame_top != Some(false) && leads_there
        })
    }

    fn only_caller(&self, at: &Location) -> Option<Location> {
        let sites = self.recording.calls.get(&at.function_symbol())?;
        let site = sites.first().filter(|_| sites.len() == 1)?;
        Some(Location::from_text(site))
    }

    /// The bytes in use when each traced function was called, at its deepest.
    fn entries(&self) -> impl Iterator<Item = (&Location, u64)> {
        let pushed = if self.is_x86 { 8 } else { 0 };
        (self.recording.functions.iter())
            .filter(|entry| entry.stack == self.peak.stack)
            .map(move |entry| (&entry.location, entry.depth.saturating_sub(pushed)))
    }

    /// The size of a frame, as the distance from its function's deepest entry to `depth`. With a
    /// random offset that is not known, since entries count the largest offset.
    fn size_since_entry(&self, at: &Location, depth: u64) -> Option<u64> {
        let is_own = |own: &Location| (&own.function, &own.module) == (&at.function, &at.module);
        let (_, above) = self.entries().find(|(own, _)| is_own(own))?;
        (depth.checked_sub(above)).filter(|_| self.random_offset == 0 && self.is_x86)
    }

    /// Finds the innermost function by its size, since a function that calls nothing leaves no
    /// return address.
    fn function_of_that_size(&self) -> Option<Location> {
        let (program, peak) = (&self.binaries?.program, self.peak);
        let traced = self.entries().filter_map(|(location, above)| {
            let size = self
                .size_at(location)
                .filter(|&size| size >= peak.untraced)?;
            let excess = (above + size).checked_sub(peak.measured)?;
            (excess <= self.random_offset + UNWRITTEN_BYTES).then_some((excess, location))
        });
        if let Some((_, location)) = traced.min() {
            return Some(location.clone());
        }
        let sizes = peak.untraced..=peak.measured + UNWRITTEN_BYTES;
        let mut fitting = (program.function_ids())
            .filter(|&id| sizes.contains(&program.function(id).layout.size));
        let id = fitting.next().filter(|_| fitting.next().is_none())?;
        Some(Location {
            module: program.binary(id).module_name(),
            ..Location::named(program.function(id).symbol())
        })
    }
}
