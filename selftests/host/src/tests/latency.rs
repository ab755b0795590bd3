// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::latency::{lateness::Lateness, unscheduled::Unscheduled};
use proptest::prelude::*;
use std::num::NonZeroUsize;

const PERIOD: u64 = 1000;
const HANDLER: NonZeroUsize = NonZeroUsize::MIN;

/// A timer that has expired on time at 0, so it is due at [`PERIOD`].
fn running() -> Lateness {
    let mut lateness = Lateness::start(0, PERIOD);
    assert_eq!(lateness.rearm(0, 0), None);
    lateness
}

#[test]
fn only_the_first_interrupt_after_the_expiry_blames_the_code() {
    let mut lateness = running();
    assert_eq!(lateness.interrupted(PERIOD - 1), None);
    assert_eq!(lateness.interrupted(5000), Some(PERIOD..5000));
    assert_eq!(lateness.interrupted(9000), None);
    assert_eq!(lateness.rearm(9000, 9010), Some(5000..9010));
    assert_eq!(lateness.interrupted(9010 + 2 * PERIOD - 1), None);
}

#[test]
fn a_long_handler_is_not_blamed_on_the_code_below_it() {
    let mut lateness = running();
    assert_eq!(lateness.switch_handler(400, Some(HANDLER)), None);
    assert_eq!(
        lateness.switch_handler(7000, None),
        Some((HANDLER, 400..7000))
    );
    assert_eq!(lateness.interrupted(7010), None);
    assert_eq!(lateness.rearm(7010, 7020), None);
}

#[test]
fn a_stopped_timer_is_never_late() {
    let mut lateness = Lateness::default();
    assert_eq!(lateness.switch_handler(1, Some(HANDLER)), None);
    assert_eq!(lateness.switch_handler(1 << 40, None), None);
    assert_eq!(lateness.interrupted(1 << 41), None);
}

#[test]
fn a_slow_cpu_gets_longer_pauses_until_it_is_seen_to_be_fast() {
    let mut lateness = Lateness::start(0, PERIOD);
    for (late, pause) in [
        (PERIOD, 3 * PERIOD),
        (9000, 3 * PERIOD),
        (10, PERIOD),
        (9000, PERIOD),
    ] {
        let now = lateness.due() + late;
        lateness.rearm(now, now);
        assert_eq!(lateness.due() - now, pause);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_sample_is_from_the_context_of_most_expiries(
        in_softirq in prop::collection::vec(any::<bool>(), 3..60)
    ) {
        let (mut stretch, mut sample) = (Unscheduled::default(), None);
        for (now, &in_softirq) in (1..).zip(&in_softirq) {
            if stretch.extend(now..now, in_softirq) {
                sample = Some(in_softirq);
            }
        }
        let softirqs = in_softirq.iter().filter(|&&it| it).count();
        if softirqs.abs_diff(in_softirq.len() - softirqs) > 1 {
            prop_assert_eq!(sample, Some(2 * softirqs > in_softirq.len()));
        }
        prop_assert_eq!(stretch.close(0).0, 1..in_softirq.len() as u64);
        prop_assert!(!stretch.is_open());
    }
}
