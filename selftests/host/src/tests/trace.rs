// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::{
    arch::layout::Location,
    sleep_info::table::trace::{self, End, SHORT},
};
use proptest::prelude::*;

type Trace = trace::Trace<SHORT>;

const MAX_FRAMES: usize = 20;

fn frame() -> impl Strategy<Value = Location> {
    let address = prop_oneof![
        30 => 0xffff_ffff_0000_0000..=usize::MAX,
        1 => usize::MAX - 2..=usize::MAX,
        1 => any::<usize>(),
    ];
    (address, prop::bool::weighted(0.03)).prop_map(|(address, interrupted)| Location {
        address,
        interrupted,
    })
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_innermost_frames_come_back(frames in prop::collection::vec(frame(), 0..30)) {
        let mut trace = Trace::new(b'D');
        let taken = frames.iter().take_while(|&&frame| trace.push(frame)).count();
        prop_assert_eq!(trace.backtrace().frames().collect::<Vec<_>>(), &frames[..taken]);
        prop_assert_eq!(trace.backtrace().end == End::NoRoom, taken < frames.len());

        let is_unusual = |frame: &&Location| {
            frame.interrupted || !(0xffff_ffff_0000_0000..usize::MAX - 1).contains(&frame.address)
        };
        if frames.iter().take(MAX_FRAMES).filter(is_unusual).count() <= 3 {
            prop_assert_eq!(taken, frames.len().min(MAX_FRAMES));
        }
    }
}

#[test]
fn every_frame_tells_traces_apart_however_they_were_filled() {
    let pushed = |halves: &[u32]| {
        let mut trace = Trace::new(b'S');
        for &half in halves {
            let (address, interrupted) = (!0 << 32 | half as usize, false);
            trace.push(Location {
                address,
                interrupted,
            });
        }
        trace
    };
    for len in 1..=MAX_FRAMES + 1 {
        let mut filled = Trace::new(b'S');
        assert!(!filled.fill(|room| {
            room.fill(9);
            None
        }));
        assert!(filled.fill(|room| {
            room.iter_mut().take(len).for_each(|half| *half = 7);
            Some(len)
        }));
        let same = pushed(&vec![7; len]);
        assert!(filled == same && filled.hash() == same.hash());
        assert_eq!(filled.backtrace().end == End::NoRoom, len > MAX_FRAMES);
        for changed in 0..len.min(MAX_FRAMES) {
            let mut halves = vec![7; len];
            halves[changed] = 8;
            assert!(filled != pushed(&halves));
        }
    }
}
