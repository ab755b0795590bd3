// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::common::task_index::TaskIndex;
use proptest::prelude::*;
use std::collections::BTreeMap;

const SLAB: usize = 0xffff_8880_0400_0000;
const SIZES: [usize; 3] = [4096, 6848, 13440];

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn it_is_a_map_with_a_limit(toggles in prop::collection::vec(0..70_usize, 0..400)) {
        let places = TaskIndex::new(32).unwrap();
        let mut model = BTreeMap::new();
        for key in toggles.into_iter().map(|task| SLAB + task * task * 64) {
            prop_assert_eq!(places.find(key), model.get(&key).copied());
            if model.remove(&key).is_some() {
                prop_assert!(places.may_contain([key]));
                prop_assert!(places.remove(key).is_some());
            } else {
                let place = places.insert(key);
                prop_assert_eq!(place.is_some(), model.len() < 32);
                model.extend(place.map(|place| (key, place)));
            }
            let mut taken: Vec<_> = model.values().copied().collect();
            taken.sort();
            prop_assert_eq!(places.used_slots().collect::<Vec<_>>(), taken);
        }
    }
}

/// Tasks lie in slabs of 32 KiB, whose size depends on the configuration and the processor.
#[test]
fn each_limit_is_reached_and_removals_leave_no_trace() {
    for (limit, size) in (11..=18).flat_map(|bits| SIZES.map(|size| (1 << bits, size))) {
        let each = 32768 / size;
        let key = |task: usize| SLAB + task / each * 32768 + task % each * size;
        let places = TaskIndex::new(limit).unwrap();
        assert!(
            (0..limit).all(|task| places.insert(key(task)).is_some()),
            "{limit} of {size}"
        );
        assert_eq!(places.insert(key(limit)), None);
        assert!((0..limit).all(|task| places.remove(key(task)).is_some()));
        assert!(!(0..limit).any(|task| places.may_contain([key(task)])));
    }
}

#[test]
fn a_quarter_more_fit_past_the_limit() {
    let index = TaskIndex::new(32).unwrap();
    let mut keys = (1..).map(|number| number * 4096);
    assert_eq!(keys.by_ref().map_while(|key| index.insert(key)).count(), 32);
    assert_eq!(
        keys.map_while(|key| index.insert_past_limit(key)).count(),
        8
    );
}
