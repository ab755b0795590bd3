// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::sleep_info::trace::{Frame, Trace, MAX_FRAMES};
use proptest::prelude::*;

fn frame() -> impl Strategy<Value = Frame> {
    let address = prop_oneof![
        30 => 0xffff_ffff_0000_0000..=usize::MAX,
        1 => usize::MAX - 2..=usize::MAX,
        1 => any::<usize>(),
    ];
    (address, prop::bool::weighted(0.03)).prop_map(|(address, interrupted)| Frame {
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
        prop_assert_eq!(trace.frames().collect::<Vec<_>>(), &frames[..taken]);
        prop_assert_eq!(trace.is_truncated(), taken < frames.len());

        let is_unusual = |frame: &&Frame| {
            frame.interrupted || !(0xffff_ffff_0000_0000..usize::MAX - 1).contains(&frame.address)
        };
        if frames.iter().take(MAX_FRAMES).filter(is_unusual).count() <= 3 {
            prop_assert_eq!(taken, frames.len().min(MAX_FRAMES));
        }
    }
}
