// SPDX-License-Identifier: GPL-2.0

use super::seeded;
use crate::sleep_info::places::Places;
use proptest::prelude::*;
use std::collections::BTreeMap;

const SLAB: usize = 0xffff_8880_0400_0000;

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn it_is_a_map_with_a_limit(toggles in prop::collection::vec(0..70_usize, 0..400)) {
        let places = Places::new(32).unwrap();
        let mut model = BTreeMap::new();
        for key in toggles.into_iter().map(|task| SLAB + task * task * 64) {
            prop_assert_eq!(places.find(key), model.get(&key).copied());
            if model.remove(&key).is_some() {
                prop_assert!(places.may_have(key));
                prop_assert!(places.remove(key).is_some());
            } else {
                let place = places.insert(key);
                prop_assert_eq!(place.is_some(), model.len() < 32);
                model.extend(place.map(|place| (key, place)));
            }
            let mut taken: Vec<_> = model.values().copied().collect();
            taken.sort();
            prop_assert_eq!(places.taken().collect::<Vec<_>>(), taken);
        }
    }
}

/// Tasks lie in slabs of 32 KiB, whose size depends on the configuration and the processor.
#[test]
fn the_largest_limit_is_reached_and_removals_leave_no_trace() {
    const LIMIT: usize = 1 << 18;
    for size in [2432, 4096, 6848, 10240, 13440] {
        let each = 32768 / size;
        let key = |task: usize| SLAB + task / each * 3 * 32768 + task % each * size;
        let places = Places::new(LIMIT).unwrap();
        assert!((0..LIMIT).all(|task| places.insert(key(task)).is_some()));
        assert_eq!(places.insert(key(LIMIT)), None);
        assert!((0..LIMIT).all(|task| places.remove(key(task)).is_some()));
        assert!(!(0..LIMIT).any(|task| places.may_have(key(task))));
    }
}
