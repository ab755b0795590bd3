// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::sleep_info::{
    table::lru::Counts,
    threads::{
        sleeps::Sleeps,
        timeline::{Account, Phase, Span, Timeline, Times},
    },
};
use proptest::prelude::*;
use std::cmp::Ordering;

const ASLEEP: Phase = Phase::Asleep {
    state: b'S',
    exact: true,
};

fn sleep_of(length: u64) -> Span {
    Timeline::new(ASLEEP, 0).switch_in(length)
}

proptest! {
    #![proptest_config(seeded(200))]

    /// The model is a letter for each nanosecond.
    #[test]
    fn every_nanosecond_since_joining_is_counted_once(
        turns in prop::collection::vec((0..9_usize, prop::option::of(0..9_usize), 0..9_usize), 0..12),
        joined in 0..40_usize,
        last in 0..9_usize,
    ) {
        let mut timeline = Timeline::new(Phase::Unknown, 0);
        let mut account = Account::new(joined as u64);
        let mut counts = Sleeps::<()>::default();
        let mut model = String::new();
        for (running, blocked, waiting) in turns.iter().copied() {
            model += &"r".repeat(running);
            let next = if blocked.is_some() { ASLEEP } else { Phase::Runnable };
            account.add(&timeline.switch_out(next, model.len() as u64));
            if let Some(blocked) = blocked {
                model += &"b".repeat(blocked);
                timeline.wake(model.len() as u64, || unreachable!());
            }
            model += &if blocked.is_some() { "q" } else { "p" }.repeat(waiting);
            let ended = timeline.switch_in(model.len() as u64);
            account.add(&ended);
            if blocked.is_some() {
                counts.add(ended.since(joined as u64));
            }
        }
        account.add(&timeline.switch_out(ASLEEP, model.len() as u64));
        model += &"z".repeat(last);
        let present = timeline.current(model.len() as u64, || unreachable!());

        let time = |letter| model.chars().skip(joined).filter(|&is| is == letter).count() as u64;
        let sleeps = turns.iter().filter(|turn| turn.1.is_some()).count() as u64;
        let wanted = Times {
            running: time('r'),
            runnable: time('p'),
            slept: time('b') + time('q'),
            sleeping: time('z'),
            sleeps,
        };
        prop_assert_eq!(account.including(&present).times, wanted);
        prop_assert_eq!((counts.blocked, counts.runqueue(), counts.count()), (time('b'), time('q'), sleeps));
    }
}

#[test]
fn a_wake_up_can_overtake_the_switch() {
    let mut timeline = Timeline::new(Phase::Running, 0);
    timeline.wake(9, || unreachable!());
    timeline.switch_out(ASLEEP, 10);
    let sleep = timeline.switch_in(15);
    assert!(sleep.was_woken());
    assert_eq!((sleep.length_since(0), sleep.since(0).blocked), (5, 0));
}

#[test]
fn an_unknown_phase_is_settled_by_the_first_event() {
    let inexact = Phase::Asleep {
        state: b'D',
        exact: false,
    };
    for (when_woken, wanted) in [(inexact, inexact), (Phase::Running, Phase::Runnable)] {
        let mut timeline = Timeline::new(Phase::Unknown, 5);
        timeline.wake(8, || when_woken);
        let span = timeline.switch_in(9);
        assert_eq!((span.phase, span.length_since(0)), (wanted, 4));
        assert_eq!(span.since(0).partial == 1, wanted == inexact);
    }
}

#[test]
fn a_missed_switch_in_makes_no_sleep_without_a_backtrace() {
    let ended = Timeline::new(ASLEEP, 0).switch_out(ASLEEP, 5);
    assert_eq!(ended.phase, Phase::Running);
}

#[test]
fn a_clock_that_is_behind_makes_no_time() {
    let mut timeline = Timeline::new(ASLEEP, 100);
    assert_eq!(timeline.switch_in(90).length_since(0), 0);
    assert_eq!(timeline.switch_out(ASLEEP, 110).length_since(0), 10);
}

#[test]
fn buckets_begin_at_powers_of_two_microseconds() {
    let mut counts = Sleeps::<()>::default();
    let last = 67_108_864_000;
    for length in [0, 999, 1000, 1999, 2000, 3999, last - 1, last, u64::MAX / 2] {
        counts.add(sleep_of(length).since(0));
    }
    let wanted = " 0=2 1=2 2=2 33554432=1 67108864=2";
    assert_eq!(counts.histogram.to_string(), wanted);
    assert_eq!(counts.max, u64::MAX / 2);
}

#[test]
fn counts_go_past_32_bits_and_the_later_waker_stays() {
    let mut counts = Sleeps::<u8>::default();
    counts.add(sleep_of(1).since(0));
    counts.waker = 1;
    for _ in 0..40 {
        counts.merge(&{ counts }, Ordering::Greater);
    }
    let mut other = Sleeps::<u8>::default();
    other.add(sleep_of(1).since(0));
    other.waker = 2;
    counts.merge(&other, Ordering::Less);
    assert_eq!((counts.count(), counts.waker), ((1 << 40) + 1, 1));
    counts.merge(&other, Ordering::Greater);
    assert_eq!((counts.total, counts.waker), ((1 << 40) + 2, 2));
}

#[test]
fn a_total_stops_at_its_largest() {
    let mut counts = Sleeps::<()>::default();
    (0..3).for_each(|_| counts.add(sleep_of(u64::MAX / 2).since(0)));
    assert_eq!(
        (counts.total, counts.blocked, counts.count()),
        (u64::MAX, u64::MAX, 3)
    );
}
